// SPDX-License-Identifier: MIT
/*
 * A hold keeps the gate closed while the client deals with the job's other processes. It lapses
 * unless it is renewed, so a client that is killed or stopped leaves nobody waiting. Nothing
 * depends on it for safety: a suspend closes the gate for itself.
 */
#include "share/suspension/serve.h"

#include "cumoor_stats.h"
#include "share/control/server.h"
#include "suspend/process.h"

#define LEASE_NS (2 * NS_PER_S)

/* Short, since a call that is under way may need control_serving. The client asks again. */
#define GLANCE_NS (2 * NS_PER_MS)

/* For the library's own transfers, which a hold lets go on. Here too the client asks again. */
#define SETTLE_NS (500 * NS_PER_MS)

static uint64_t held_until_ns; /* 0 if it is not held */
static bool asked_to_suspend;

static int fail_without_gate(void)
{
	return fail(-ENOTSUP,
		    "it runs without the layer, so its work cannot be held back: start it "
		    "with `cumoor run`");
}

static int hold(uint64_t patience_ns, bool step)
{
	const char *why = NULL;
	int err;

	if (!process_gate())
		return fail_without_gate();
	err = process_gate()->hold(patience_ns, step, &why);
	held_until_ns = now_ns() + LEASE_NS;
	return err ? fail(err == -ETIMEDOUT ? -EAGAIN : err, "%s", why) : 0;
}

static void release(void)
{
	if (held_until_ns)
		process_gate()->release();
	held_until_ns = 0;
}

static int check(uint64_t *pool_bytes)
{
	if (process_state() != CUMOOR_STATS_RUNNING)
		return 0;
	return process_gate() ? process_suspend_check(pool_bytes) : fail_without_gate();
}

/* It is held afterwards, since another process's failure may undo this. */
static int move(bool out, uint64_t *bytes)
{
	struct suspended moved = { 0 };
	int err;

	if (process_state() != (out ? CUMOOR_STATS_RUNNING : CUMOOR_STATS_SUSPENDED))
		return 0;
	if (!out)
		hold(0, false);
	err = out ? process_suspend(SETTLE_NS, &moved) : process_resume(&moved);
	asked_to_suspend = process_state() != CUMOOR_STATS_RUNNING;
	if (held_until_ns)
		held_until_ns = now_ns() + LEASE_NS;
	*bytes = moved.bytes;
	return out && err == -ETIMEDOUT ? -EAGAIN : err;
}

int suspension_serve(enum control_kind kind, struct control_answer *answer)
{
	assert_held(&control_serving);
	answer->was_suspended = process_state() != CUMOOR_STATS_RUNNING;
	switch (kind) {
	case CONTROL_CHECK:
		return check(&answer->bytes);
	case CONTROL_HOLD:
	case CONTROL_STEP:
		return hold(GLANCE_NS, kind == CONTROL_STEP);
	case CONTROL_SUSPEND:
	case CONTROL_RESUME:
		return move(kind == CONTROL_SUSPEND, &answer->bytes);
	default:
		release();
		return 0;
	}
}

void suspension_tick(void)
{
	assert_held(&control_serving);
	if (now_ns() > held_until_ns)
		release();
}

bool suspension_pauses(void)
{
	assert_held(&control_serving);
	return held_until_ns || asked_to_suspend;
}
