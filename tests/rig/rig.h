/* SPDX-License-Identifier: MIT */
/*
 * What the suites share. Each test is a process of its own, on the platform that CUMOOR_PLATFORM
 * names, and uses only the public header.
 */
#ifndef CUMOOR_RIG_RIG_H
#define CUMOOR_RIG_RIG_H

#include <check.h>
#include <cumoor.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))

/* A test, in the suite that is named after its file. A loop's body gets its turn in _i. */
#define TEST(name) TEST_LOOP(name, 1)
#define TEST_LOOP(name, turns)                                                 \
	static void name(int _i);                                              \
	__attribute__((constructor)) static void name##_register(void)         \
	{                                                                      \
		static const TTest test = { #name, name, __FILE__, __LINE__ }; \
		rig_register(&test, turns);                                    \
	}                                                                      \
	static void name(int _i)

void rig_register(const TTest *test, int turns);

/* End the test, which is then counted as skipped. */
__attribute__((noreturn)) void skip(const char *why);
int skips_so_far(void);

/* The call must return @expected, with @words in its message. Cheaper than ck_assert. */
#define FAILS(expected, words, call) expect(call, expected, words, #call, __FILE__, __LINE__)
#define OK(call) FAILS(0, "", call)

void expect(int result, int expected, const char *words, const char *call, const char *file,
	    int line);

/* Device 0, after start(). */
extern struct cumoor_device *dev;

void configure(const char *name, const char *value);
void start(void);
void start_with_limit(const char *limit);

/* Two logical devices on one card. Returns the second. */
struct cumoor_device *start_two_devices(void);

bool on_cuda(void);
bool under_compute_sanitizer(void);

/* Run on `host` with settings that only it has, whatever the platform under test. */
void use_host(void);

cumoor_stream new_stream(bool attached);
void *alloc(size_t size, cumoor_stream s);
void release(void *ptr, cumoor_stream s);
struct cumoor_stats stats(void);
struct cumoor_stats pinned_stats(void);

/* The platform's table, for what cumoor has no call for. */
#define PLATFORM(op, ...) platform_of_dev().table->op(platform_of_dev().context, __VA_ARGS__)
struct platform {
	const struct cumoor_platform *table;
	void *context;
} platform_of_dev(void);

/* From now on, collect warnings in the returned text. */
const char *capture_log(void);

/* Seed the host platform's delays, and return the seed: CUMOOR_TEST_SEED moves it to others. */
uint64_t configure_seed(uint64_t seed);

/* CUMOOR_TEST_SOAK, or 0. */
unsigned int soak_seconds(void);

uint64_t random_next(uint64_t *state);

/* Bytes that depend on @seed. They live as long as the test. */
unsigned char *random_bytes(size_t size, uint64_t seed);

/* Its offset, or @size if there is none. No sanitizer watches this. */
size_t first_difference(const void *one, const void *other, size_t size);

/* The device memory must hold @expected, once @s is idle. */
void assert_holds(const void *ptr, const void *expected, size_t size, cumoor_stream s);

/* cumoor_copy() must bring these bytes to the device. */
void assert_copies(const void *bytes, size_t size);

void run_in_thread(void *(*fn)(void *), void *data);

/* Run @fn in a forked child, which then calls exit(). Returns its wait status. */
int run_in_child(void (*fn)(void));

/* How many threads of this process are called @name, and one of them. */
int find_threads(const char *name, pid_t *one);
#define count_threads(name) find_threads(name, &(pid_t){ 0 })

int count_running_threads(void);
int count_descriptors(void);

#endif
