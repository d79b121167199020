// SPDX-License-Identifier: MIT
#include "preload/gate/gate.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "preload/captures.h"
#include "preload/gate/drain.h"
#include "preload/gate/newer.h"

#define NS_PER_S 1000000000ULL
#define PAUSE_US 50

enum claim {
	CLOSED = 1 << 0, /* by the library, which moves pages */
	HELD = 1 << 1,	 /* for a request from outside, which waits for the job's other processes */
};

_Thread_local struct gate_thread gate_thread __attribute__((tls_model("initial-exec")));
atomic_uint gate_claims;

static struct gate_flag *_Atomic flags;
static const char *_Atomic condemned;
static pthread_key_t flag_key;
static bool has_flag_key;

/* For changing the claims, for passing a gate that has any, and for the drain. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint changes;	       /* a futex */
static unsigned int waiting, admitted; /* threads at the gate, and those of them that may pass */
static uint64_t steps;
static const struct gate_thread *closer; /* passes, since the library may call the program */

void gate_condemn(const char *why)
{
	condemned = why;
}

/* A thread that is cancelled ends inside its call. */
static void flag_put(void *data)
{
	struct gate_flag *flag = data;

	gate_thread = (struct gate_thread){ 0 };
	flag->inside = false;
	flag->taken = false;
}

static void make_flag_key(void)
{
	has_flag_key = !pthread_key_create(&flag_key, flag_put);
	if (!has_flag_key)
		gate_condemn("it has used up its thread-specific keys");
}

static struct gate_flag *flag_new(void)
{
	struct gate_flag *flag = aligned_alloc(sizeof(*flag), sizeof(*flag));

	if (!flag)
		return NULL;
	*flag = (struct gate_flag){ .taken = true, .next = flags };
	while (!atomic_compare_exchange_weak(&flags, &flag->next, flag))
		continue;
	return flag;
}

static struct gate_flag *flag_take(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static struct gate_flag unseen;
	struct gate_flag *flag = flags;

	pthread_once(&once, make_flag_key);
	while (flag && atomic_exchange(&flag->taken, true))
		flag = flag->next;
	if (!flag && !(flag = flag_new())) {
		gate_condemn("it has run out of host memory");
		return &unseen;
	}
	if (has_flag_key)
		pthread_setspecific(flag_key, flag);
	return flag;
}

static void wake_waiting(void)
{
	changes++;
	syscall(SYS_futex, &changes, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/*
 * The wait may be long, so a signal's handler may run in it, and call exit(). The calls that it
 * makes must be held back too. And a condition variable would hang on a waiter that never returns.
 */
static void wait_for_change(void)
{
	unsigned int seen = changes;

	pthread_mutex_unlock(&lock);
	gate_thread.depth--;
	syscall(SYS_futex, &changes, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
	gate_thread.depth++;
	pthread_mutex_lock(&lock);
}

/* A capture cannot be waited for, and may need any thread to end it. So all pass until it has. */
static void wait_at_gate(struct gate_flag *flag)
{
	uint64_t step = steps;

	flag->inside = false;
	waiting++;
	while (gate_claims && !captures && step == steps && closer != &gate_thread)
		wait_for_change();
	if (step == steps)
		waiting--;
	else
		admitted--;
	flag->inside = true;
}

void gate_enter_slowly(void)
{
	if (!gate_thread.flag) {
		gate_thread.flag = flag_take();
		gate_thread.flag->inside = true;
	}
	if (!gate_claims)
		return;
	pthread_mutex_lock(&lock);
	wait_at_gate(gate_thread.flag);
	pthread_mutex_unlock(&lock);
}

static bool any_inside(void)
{
	const struct gate_flag *flag = flags;

	while (flag && !flag->inside)
		flag = flag->next;
	return flag || admitted;
}

/* The flags come first: a capture is counted before the call that begins it has returned. */
static int check_quiet(const char **why)
{
	bool inside = any_inside();

	if (captures) {
		wake_waiting();
		*why = "it is capturing a CUDA graph";
		return -ETIMEDOUT;
	}
	if (inside) {
		*why = "a thread of it is still inside a CUDA call, which may be waiting for a kernel "
		       "that does not end, or for a peer that has stopped";
		return -ETIMEDOUT;
	}
	return drain_poll(why);
}

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static int wait_until_quiet(uint64_t patience_ns, const char **why)
{
	uint64_t start = now_ns();
	int err;

	while ((err = check_quiet(why)) == -ETIMEDOUT && now_ns() - start < patience_ns) {
		pthread_mutex_unlock(&lock);
		usleep(PAUSE_US);
		pthread_mutex_lock(&lock);
	}
	return err;
}

/* Each thread that is waiting makes its one call. */
static void admit_waiting(void)
{
	if (!waiting || gate_claims & CLOSED)
		return;
	drain_forget();
	admitted += waiting;
	waiting = 0;
	steps++;
	wake_waiting();
}

static void unclaim(enum claim claim)
{
	pthread_mutex_lock(&lock);
	if (claim == CLOSED)
		closer = NULL;
	drain_forget();
	gate_claims &= ~claim;
	wake_waiting();
	pthread_mutex_unlock(&lock);
}

static int claim_and_wait(enum claim claim, uint64_t patience_ns, bool step, const char **why)
{
	int err = 0;

	newer_check_links();
	pthread_mutex_lock(&lock);
	gate_claims |= claim;
	if (step)
		admit_waiting();
	if (!condemned)
		err = wait_until_quiet(patience_ns, why);
	if (condemned) {
		*why = condemned;
		err = -ENOTSUP;
	}
	if (!err && claim == CLOSED)
		closer = &gate_thread;
	pthread_mutex_unlock(&lock);
	return err;
}

static void open_gate(void)
{
	unclaim(CLOSED);
}

static int close_gate(uint64_t patience_ns, const char **why)
{
	int err = claim_and_wait(CLOSED, patience_ns, false, why);

	if (err)
		open_gate();
	return err;
}

static int hold_gate(uint64_t patience_ns, bool step, const char **why)
{
	return claim_and_wait(HELD, patience_ns, step, why);
}

static void release_gate(void)
{
	unclaim(HELD);
}

/* Nobody would open it there. With no claim, the lock is never taken. */
static void open_in_child(void)
{
	gate_claims = 0;
}

void gate_start(void)
{
	static const struct cumoor_gate gate = { sizeof(gate), close_gate, open_gate, hold_gate,
						 release_gate };

	if (!pthread_atfork(NULL, NULL, open_in_child))
		cumoor.gate_set(&gate);
}
