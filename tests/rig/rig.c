// SPDX-License-Identifier: MIT
#include "rig/rig.h"

#include <dlfcn.h>
#include <glob.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "rig/heap.h"

/* Watching the rig make its own data would be much of a sanitizer's work. */
#define UNWATCHED __attribute__((no_sanitize("address", "thread", "undefined")))

struct cumoor_device *dev;

static char logged[16 * KIB];

void expect(int result, int expected, const char *words, const char *call, const char *file,
	    int line)
{
	if (result != expected || (*words && !strstr(cumoor_error(), words)))
		ck_abort_msg("%s:%d: %s gave %d, not %d \"%s\": %s", file, line, call, result,
			     expected, words, cumoor_error());
}

void configure(const char *name, const char *value)
{
	OK(cumoor_configure(name, value));
}

void start(void)
{
	OK(cumoor_device_get(0, &dev));
}

void start_with_limit(const char *limit)
{
	configure("CUMOOR_DEVICE_LIMIT", limit);
	start();
}

struct cumoor_device *start_two_devices(void)
{
	struct cumoor_device *second;

	if (on_cuda())
		configure("CUMOOR_DEVICES", "0,0");
	start();
	OK(cumoor_device_get(1, &second));
	return second;
}

bool on_cuda(void)
{
	const char *platform = getenv("CUMOOR_PLATFORM");

	return platform && !strcmp(platform, "cuda");
}

void use_host(void)
{
	setenv("CUMOOR_PLATFORM", "host", 1);
}

cumoor_stream new_stream(bool attached)
{
	cumoor_stream s;

	OK(cumoor_stream_create(dev, &s));
	if (attached)
		OK(cumoor_stream_attach(dev, s));
	return s;
}

void *alloc(size_t size, cumoor_stream s)
{
	void *ptr;

	OK(cumoor_alloc(dev, size, s, &ptr));
	return ptr;
}

void release(void *ptr, cumoor_stream s)
{
	OK(cumoor_free(dev, ptr, s));
}

static struct cumoor_stats stats_of(struct cumoor_device *device)
{
	struct cumoor_stats result = { .struct_size = sizeof(result) };

	OK(cumoor_stats_get(device, &result));
	return result;
}

struct cumoor_stats stats(void)
{
	return stats_of(dev);
}

struct cumoor_stats pinned_stats(void)
{
	return stats_of(NULL);
}

struct platform platform_of_dev(void)
{
	struct platform platform;

	OK(cumoor_device_platform(dev, &platform.table, &platform.context));
	return platform;
}

static void log_line(const char *message, void *data)
{
	snprintf(logged + strlen(logged), sizeof(logged) - strlen(logged), "%s\n", message);
}

const char *capture_log(void)
{
	cumoor_log_set(log_line, NULL);
	return logged;
}

uint64_t configure_seed(uint64_t seed)
{
	const char *offset = getenv("CUMOOR_TEST_SEED");
	char text[32];

	seed += offset ? strtoull(offset, NULL, 10) : 0;
	snprintf(text, sizeof(text), "%llu", (unsigned long long)seed);
	configure("CUMOOR_HOST_SEED", text);
	return seed;
}

unsigned int soak_seconds(void)
{
	const char *text = getenv("CUMOOR_TEST_SOAK");

	return text ? strtoul(text, NULL, 10) : 0;
}

UNWATCHED uint64_t random_next(uint64_t *state)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (*state ^ *state >> 29) * 0xbf58476d1ce4e5b9ULL >> 1;
}

UNWATCHED unsigned char *random_bytes(size_t size, uint64_t seed)
{
	uint64_t *words = mmap(NULL, size + 8, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	ck_assert(words != MAP_FAILED);
	for (size_t i = 0; i <= size / 8; i++)
		words[i] = random_next(&seed);
	return (unsigned char *)words;
}

UNWATCHED size_t first_difference(const void *one, const void *other, size_t size)
{
	typedef uint64_t __attribute__((aligned(1), may_alias)) word;
	const char *a = one, *b = other;
	size_t at = 0;

	while (at + sizeof(word) <= size && *(const word *)(a + at) == *(const word *)(b + at))
		at += sizeof(word);
	while (at < size && a[at] == b[at])
		at++;
	return at;
}

/*
 * By the platform's own copy, so that the check does not rest on staging. A piece at a time, since
 * fresh memory is dear, and under a sanitizer several times so.
 */
void assert_holds(const void *ptr, const void *expected, size_t size, cumoor_stream s)
{
	size_t most = on_cuda() || size < MIB ? size : MIB, at = 0;
	char *found = malloc(most + 1);

	do {
		size_t piece = size - at < most ? size - at : most, same;

		if (piece)
			OK(PLATFORM(copy, found, (const char *)ptr + at, piece, s));
		OK(PLATFORM(stream_sync, s));
		same = piece ? first_difference(found, (const char *)expected + at, piece) : 0;
		if (same < piece)
			ck_abort_msg("byte %zu of %zu is wrong on the device", at + same, size);
		at += piece;
	} while (at < size);
	free(found);
}

void assert_copies(const void *bytes, size_t size)
{
	void *block = alloc(size, NULL);

	OK(cumoor_copy(dev, block, bytes, size, NULL));
	assert_holds(block, bytes, size, NULL);
	release(block, NULL);
}

void run_in_thread(void *(*fn)(void *), void *data)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, fn, data));
	OK(pthread_join(thread, NULL));
}

bool under_compute_sanitizer(void)
{
	return on_cuda() && dlopen("libsanitizer-collection.so", RTLD_NOW | RTLD_NOLOAD);
}

int run_in_child(void (*fn)(void))
{
	bool threaded = count_threads("") > 1, watched = dev && under_compute_sanitizer();
	int skips = skips_so_far(), status;
	pid_t child = fork();

	if (!child) {
		leaks_excused = threaded;
		if (threaded)
			signal(SIGSEGV, SIG_DFL); /* some are meant to, and need no report */
		fn();
		if (watched)
			_exit(0); /* the tool's own exit handlers are the parent's to run */
		exit(0);
	}
	ck_assert_int_eq(waitpid(child, &status, 0), child);
	if (skips_so_far() != skips)
		exit(0); /* the child has skipped the test */
	return status;
}

/* The threads whose line in /proc has @words, or with !@has those whose line does not. */
static int match_threads(const char *words, bool has, pid_t *one)
{
	int count = 0;
	glob_t found;

	OK(glob("/proc/self/task/*/stat", 0, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "r");
		char line[128];

		if (!file)
			continue;
		if (fgets(line, sizeof(line), file) && !strstr(line, words) != has) {
			*one = (pid_t)strtol(line, NULL, 10);
			count++;
		}
		fclose(file);
	}
	globfree(&found);
	return count;
}

int find_threads(const char *name, pid_t *one)
{
	char words[32];

	snprintf(words, sizeof(words), "(%s", name);
	return match_threads(words, true, one);
}

int count_running_threads(void)
{
	return match_threads(") S ", false, &(pid_t){ 0 });
}

int count_descriptors(void)
{
	glob_t found;
	int count;

	OK(glob("/proc/self/fd/*", 0, NULL, &found));
	count = (int)found.gl_pathc;
	globfree(&found);
	return count;
}
