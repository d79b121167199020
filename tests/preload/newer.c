// SPDX-License-Identifier: MIT
/* A driver with calls that the layer does not know. gate.c has those that need only wait. */

#include "preload/support/counts.h"
#include "preload/support/processes.h"
#include "standin/future.h"

#define FIRST_WEIGH (STANDIN_LATER_VERSION - 10)

static void begin_on_later_driver(void)
{
	setenv(STANDIN_LATER, "1", 1);
	need_standin("only the stand-in has these calls");
	begin(LAYER_POOL);
	allocate(4 * MIB);
}

enum way {
	BY_VERSION,
	BY_HANDLE,
	BY_DEFAULT,
	BY_NEXT,
	WAYS
};

static void *find(const char *name, int version, enum way way)
{
	void *function;

	if (way == BY_HANDLE)
		return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
	if (way != BY_VERSION)
		return dlsym(way == BY_NEXT ? RTLD_NEXT : RTLD_DEFAULT, name);
	CU(cuGetProcAddress_v2(name, &function, version, 0, NULL));
	return function;
}

static void assert_suspends(void)
{
	OK(suspend_self(PATIENCE_NS));
	OK(resume_self());
}

/* The CUDA runtime looks up every call that there is, so only a use can count. */
TEST_LOOP(a_call_of_unknown_meaning_works_and_then_forbids_suspending, WAYS)
{
	__typeof__(&cuWeigh) weigh;
	struct future_terms terms;
	double sum;

	begin_on_later_driver();
	weigh = find("cuWeigh", FIRST_WEIGH, _i);
	assert_suspends();
	for (int i = 0; i < FUTURE_TERMS; i++)
		terms.values[i] = i + 1;
	CU(weigh(&sum, 0.5F, terms, 0.25));
	ck_assert(sum == 1496 * 0.5 + 0.25); /* the first 16 squares */
	FAILS(-ENOTSUP, "it uses cuWeigh, a call", suspend_self(PATIENCE_NS));
	CU(cuCtxSynchronize());
}

TEST_LOOP(a_later_query_is_the_drivers_own, WAYS)
{
	begin_on_later_driver();
	ck_assert_ptr_eq(find("cuStreamGetAge", STANDIN_LATER_VERSION, _i),
			 unhooked("cuStreamGetAge"));
	assert_suspends();
}

TEST(a_later_call_is_in_no_other_library)
{
	begin_on_later_driver();
	ck_assert_ptr_null(dlsym(dlopen("libc.so.6", RTLD_NOW), "cuWeigh"));
	ck_assert_ptr_nonnull(strstr(dlerror(), "cuWeigh"));
}

static atomic_bool returned;

static void *weigh_now(void *function)
{
	double sum;

	CU(((__typeof__(&cuWeigh_v2))function)(&sum));
	returned = true;
	return NULL;
}

TEST(a_call_of_unknown_meaning_waits_for_the_resume)
{
	pthread_t thread;
	void *weigh;

	begin_on_later_driver();
	weigh = find("cuWeigh", STANDIN_LATER_VERSION, BY_VERSION);
	OK(suspend_self(PATIENCE_NS));
	OK(pthread_create(&thread, NULL, weigh_now, weigh));
	usleep(100000);
	ck_assert(!returned);
	OK(resume_self());
	OK(pthread_join(thread, NULL));
	FAILS(-ENOTSUP, "cuWeigh_v2", suspend_self(PATIENCE_NS));
}

TEST_LOOP(a_library_that_is_linked_to_a_later_call_forbids_suspending, 2)
{
	begin_on_later_driver();
	assert_suspends();
	ck_assert_ptr_nonnull(
		dlopen(built(_i ? "liblinked-address.so" : "liblinked-call.so"), RTLD_LAZY));
	FAILS(-ENOTSUP, "it uses cuLaunchKernel_v9, a call", suspend_self(PATIENCE_NS));
}

static void *call_late_library(void *library)
{
	void *(*reach_call)(void) = dlsym(library, "reach_call");

	reach_call();
	returned = true;
	return NULL;
}

TEST_LOOP(a_library_that_is_loaded_while_suspended_waits_for_the_resume, 2)
{
	pthread_t thread;
	void *library;

	begin_on_later_driver();
	OK(suspend_self(PATIENCE_NS));
	library = dlopen(built("liblinked-call.so"), _i ? RTLD_LAZY : RTLD_NOW);
	ck_assert_ptr_nonnull(library);
	OK(pthread_create(&thread, NULL, call_late_library, library));
	usleep(100000);
	ck_assert(!returned);
	OK(resume_self());
	OK(pthread_join(thread, NULL));
}

TEST_LOOP(a_later_call_is_found_alike_after_a_suspension, WAYS)
{
	void *weigh;

	begin_on_later_driver();
	weigh = find("cuWeigh", FIRST_WEIGH, _i);
	assert_suspends();
	ck_assert_ptr_eq(find("cuWeigh", FIRST_WEIGH, _i), weigh);
}
