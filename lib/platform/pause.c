// SPDX-License-Identifier: MIT
#include "platform/pause.h"

#include "sys/error.h"
#include "sys/lock.h"

/* A new hold gives way to a coming pause for only so long, since an older one may wait for it. */
#define GIVE_WAY_NS (20 * NS_PER_MS)
#define POLL_NS (200 * NS_PER_US)

enum state {
	RUNNING,
	PAUSING,
	PAUSED
};

/*
 * A hold counts itself and then reads the state; a pause sets the state and then reads the count.
 * All four are sequentially consistent, so at least one of the two sees the other.
 */
static _Atomic enum state state; /* changed under the lock */
static atomic_uint holds;

static struct mutex lock;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static _Thread_local unsigned int exemptions;

void pause_hold(void)
{
	holds++;
	if (likely(state == RUNNING) || exemptions)
		return;
	holds--;
	mutex_lock(&lock);
	if (state == PAUSING)
		mutex_wait_ns(&lock, &ended, GIVE_WAY_NS);
	while (state == PAUSED)
		mutex_wait(&lock, &ended);
	holds++;
	mutex_unlock(&lock);
}

void pause_drop(void)
{
	holds--;
}

void pause_exempt_begin(void)
{
	exemptions++;
}

void pause_exempt_end(void)
{
	exemptions--;
}

bool pause_scope_begin(void)
{
	if (exemptions)
		return false;
	pause_hold();
	pause_exempt_begin();
	return true;
}

void pause_scope_end(const bool *held)
{
	if (!*held)
		return;
	pause_exempt_end();
	pause_drop();
}

static void run_again(void)
{
	assert_held(&lock);
	state = RUNNING;
	pthread_cond_broadcast(&ended);
}

static bool try_to_pause(uint64_t deadline_ns)
{
	assert_held(&lock);
	while (state != RUNNING) {
		if (now_ns() >= deadline_ns)
			return false;
		mutex_wait_ns(&lock, &ended, min_u64(excess(deadline_ns, now_ns()), NS_PER_S));
	}
	state = PAUSING;
	while (holds) {
		if (now_ns() >= deadline_ns) {
			run_again();
			return false;
		}
		mutex_wait_ns(&lock, &ended, POLL_NS);
	}
	state = PAUSED;
	return true;
}

int pause_begin(uint64_t deadline_ns)
{
	bool paused;

	if (exemptions)
		return fail(-EBUSY, "this thread is in a callback of a transfer");
	mutex_lock(&lock);
	paused = try_to_pause(deadline_ns);
	mutex_unlock(&lock);
	return paused ? 0 : fail(-ETIMEDOUT, "a copy, a load or a save has not ended in time");
}

void pause_end(void)
{
	mutex_lock(&lock);
	run_again();
	mutex_unlock(&lock);
}
