/* SPDX-License-Identifier: MIT */
/* What the suites share. Each function fails the test if it cannot do its job. */
#ifndef CUMOOR_VM_SUPPORT_H
#define CUMOOR_VM_SUPPORT_H

#include <check.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "calls.h"

#define USER 1000
#define OTHER_USER 1001
#define USER_MEMLOCK (512 * MIB)

#define PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

/* Wait for what the kernel does a little later. Check's timeout ends a wait in vain. */
#define await(condition)     \
	while (!(condition)) \
	usleep(1000)

struct client {
	int fd;
	int64_t id;
	const volatile uint32_t *states;
	struct cumoor_stats_area *stats;
};

/* Each test starts with this client, and with no other on the machine. */
extern struct client client;

struct client client_new(void);
void client_close(struct client *c);

/* A test for all runs as root and again as USER. */
struct cases {
	TCase *root, *user;
};

void add_for_all(struct cases *cases, const TTest *test);
void add_for_root(struct cases *cases, const TTest *test);

void abi_tests(struct cases *cases);
void budget_tests(struct cases *cases);
void card_tests(struct cases *cases);
void faults_tests(struct cases *cases);
void limit_tests(struct cases *cases);
void module_tests(struct cases *cases);
void owner_tests(struct cases *cases);
void pin_tests(struct cases *cases);
void signal_tests(struct cases *cases);
void stale_tests(struct cases *cases);
void sysfs_tests(struct cases *cases);

/* Files by their path below CUMOOR_SYSFS_PATH. The text lasts until the next call. */
PRINTF(1) const char *sysfs_text(const char *format, ...);
PRINTF(1) uint64_t sysfs_number(const char *format, ...);
PRINTF(1) bool sysfs_exists(const char *format, ...);

/* The same, below the directory of the test's client. */
#define client_text(format, ...) sysfs_text("clients/%ld/" format, client.id, ##__VA_ARGS__)
#define client_number(format, ...) sysfs_number("clients/%ld/" format, client.id, ##__VA_ARGS__)
#define client_has(format, ...) sysfs_exists("clients/%ld/" format, client.id, ##__VA_ARGS__)

/* A line such as "VmPin:" of a file in /proc, in bytes. */
uint64_t proc_bytes(const char *path, const char *key);

void assert_nothing_pinned(void);
void assert_limit(int fd, uint32_t kind, uint64_t limit_bytes, uint64_t used_bytes);

char *memory(size_t size);
int must_pin(const void *address, size_t size);

/* Drop root, and replace the test's client with one of @uid. */
void become(uid_t uid, uint64_t memlock);
void set_memlock(uint64_t bytes);

/* A child that has run @setup, and now sleeps until it is killed. */
pid_t peer_start(void (*setup)(void));
void peer_kill(pid_t pid);

/* Run @body in a child, and wait for it to succeed. */
void in_child(void (*body)(void));

/* Cgroups by their path below a folder that each test finds empty. */
int cgroup_make(const char *path); /* a descriptor */
void cgroup_enter(const char *path);
void cgroup_remove(const char *path);
void cgroups_reset(void);

int module_load(void);
int module_unload(void);

#endif
