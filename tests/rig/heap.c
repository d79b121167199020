// SPDX-License-Identifier: MIT
/* These take the place of the C library's calls, and lead on to a sanitizer's if there is one. */
#include "rig/heap.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>

/* The loader allocates before a sanitizer has started. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */
#define BELOW(name)                            \
	extern __typeof__(name) __libc_##name; \
	extern __typeof__(name) __interceptor_##name __attribute__((weak))
/* A sanitizer keeps its own count. It must be reached by a jump, to know the loader's calls. */
#define ALLOCATE_BELOW(name, ...)                                 \
	(__interceptor_##name ? __interceptor_##name(__VA_ARGS__) \
			      : hand_out(__libc_##name(__VA_ARGS__)))

BELOW(malloc);
BELOW(calloc);
BELOW(realloc);
BELOW(memalign);
BELOW(free);

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));
void __tsan_acquire(void *address) __attribute__((weak));

const char *__asan_default_options(void), *__tsan_default_options(void),
	*__ubsan_default_options(void);

/* This hides the layer's own, which lets ASan start behind a preloaded library. */
EARLY const char *__asan_default_options(void)
{
	return "allocator_may_return_null=1:quarantine_size_mb=32:verify_asan_link_order=0";
}

/* By default it sleeps for a second at every exit. */
EARLY const char *__tsan_default_options(void)
{
	return "allocator_may_return_null=1:halt_on_error=1:atexit_sleep_ms=0:no_huge_pages_for_shadow=0";
}

EARLY const char *__ubsan_default_options(void)
{
	return "halt_on_error=1:print_stacktrace=1";
}

bool leaks_excused;

int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
	return leaks_excused;
}

/* mallinfo() will not do: it takes the freed chunks in each thread's cache to be in use. */
static atomic_size_t handed_out;

static void *hand_out(void *ptr)
{
	handed_out += malloc_usable_size(ptr);
	return ptr;
}

static EARLY void take_back(void *ptr)
{
	if (!__interceptor_malloc)
		handed_out -= malloc_usable_size(ptr);
}

size_t heap_bytes(void)
{
	return sanitized() ? __sanitizer_get_current_allocated_bytes() : handed_out;
}

bool sanitized(void)
{
	return __interceptor_malloc;
}

bool under_tsan(void)
{
	return __tsan_acquire;
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */

int affordable(int turns)
{
	if (!sanitized() || getenv("CUMOOR_TEST_FULL"))
		return turns;
	return under_tsan() ? (turns + 5) / 6 : (turns + 1) / 2;
}

void expect_sparse_memory(void)
{
	if (under_tsan())
		prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

struct spied allocations;

/* A sanitizer allocates as it starts a thread, and cannot do without. */
static _Thread_local bool may_fail;

/* A sanitizer's allocator may be locked for good in the child of a thread that was in it. */
static void await_other_threads(void)
{
	for (int tries = 0; tries < 2000 && count_running_threads() > 1; tries++)
		usleep(1000);
}

__attribute__((constructor)) static void start_main_thread(void)
{
	may_fail = true;
	if (sanitized())
		pthread_atfork(await_other_threads, NULL, NULL);
}

/* Unless a failure is due nothing is shared, so that TSan sees no order that is not there. */
static EARLY bool refused(void)
{
	if (!may_fail || !atomic_load_explicit(&allocations.fail_in, memory_order_relaxed) ||
	    !spied_fails(&allocations))
		return false;
	errno = ENOMEM;
	return true;
}

EARLY void *malloc(size_t size)
{
	return refused() ? NULL : ALLOCATE_BELOW(malloc, size);
}

EARLY void *calloc(size_t nmemb, size_t size)
{
	return refused() ? NULL : ALLOCATE_BELOW(calloc, nmemb, size);
}

EARLY void *realloc(void *ptr, size_t size)
{
	if (refused())
		return NULL;
	take_back(ptr);
	return ALLOCATE_BELOW(realloc, ptr, size);
}

void *reallocarray(void *ptr, size_t nmemb, size_t size)
{
	return __builtin_mul_overflow(nmemb, size, &size) ? NULL : realloc(ptr, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return refused() ? NULL : ALLOCATE_BELOW(memalign, alignment, size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
	*memptr = aligned_alloc(alignment, size);
	return *memptr ? 0 : ENOMEM;
}

EARLY void free(void *ptr)
{
	take_back(ptr);
	(__interceptor_free ? __interceptor_free : __libc_free)(ptr);
}

/* Nothing over a mapping is how the host platform unmaps a page, which takes no memory. */
void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
{
	bool unmaps = flags & MAP_FIXED && flags & MAP_ANONYMOUS && prot == PROT_NONE;

	return !unmaps && refused() ? MAP_FAILED : NEXT(mmap64)(addr, len, prot, flags, fd, offset);
}

struct start {
	void *(*routine)(void *);
	void *arg;
};

static void *start_thread(void *data)
{
	struct start start = *(struct start *)data;

	free(data);
	may_fail = true;
	return start.routine(start.arg);
}

int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
		   void *arg)
{
	struct start *start = malloc(sizeof(*start));
	int err;

	if (!start)
		return EAGAIN;
	*start = (struct start){ start_routine, arg };
	may_fail = false;
	err = NEXT(pthread_create)(newthread, attr, start_thread, start);
	may_fail = true;
	if (err)
		free(start);
	return err;
}
