// SPDX-License-Identifier: MIT
#include "suspend/process.h"

#include "platform/pause.h"
#include "stats/observer.h"
#include "suspend/drain.h"
#include "suspend/move.h"
#include "sys/module.h"
#include "sys/process.h"

static const struct order whole = { .tag = EVERY_TAG, .outside = true };

static struct mutex lock; /* held to close or open the gate, and to change the state */
static struct cumoor_gate gate;
static atomic_bool has_gate; /* after which it never changes */
static atomic_uint state;

int cumoor_gate_set(const struct cumoor_gate *theirs)
{
	struct cumoor_gate given = { .struct_size = sizeof(given) };
	int err = theirs ? struct_copy_in(&given, theirs) : fail_null();

	if (err)
		return err;
	if (!given.close || !given.open || !given.hold || !given.release)
		return fail_null();
	mutex_lock(&lock);
	if (has_gate)
		err = fail(-EEXIST, "the process has a gate already");
	else
		gate = given;
	has_gate = true;
	mutex_unlock(&lock);
	return err;
}

const struct cumoor_gate *process_gate(void)
{
	return has_gate ? &gate : NULL;
}

unsigned int process_state(void)
{
	return state;
}

static void set_state(unsigned int to)
{
	assert_held(&lock);
	state = to;
	publish_state(to);
}

/* A thread inside the gate may be about to call the library, so the gate comes first. */
static int stop_work(uint64_t patience_ns)
{
	uint64_t deadline = deadline_after(patience_ns);
	const char *why = "the gate has not closed";
	int err = has_gate ? gate.close(patience_ns, &why) : 0;

	assert_held(&lock);
	if (err)
		return fail(err, "%s", why);
	err = pause_begin(deadline);
	if (err && has_gate)
		gate.open();
	return err;
}

static void restart_work(void)
{
	assert_held(&lock);
	pause_end();
	if (has_gate)
		gate.open();
}

static int call_stopped(uint64_t patience_ns, int (*fn)(void *data), void *data)
{
	int err = stop_work(patience_ns);

	if (err)
		return err;
	pause_exempt_begin();
	err = fn(data);
	pause_exempt_end();
	restart_work();
	return err;
}

int process_while_stopped(uint64_t patience_ns, int (*fn)(void *data), void *data)
{
	int err;

	mutex_lock(&lock);
	err = state == CUMOOR_STATS_RUNNING ? call_stopped(patience_ns, fn, data) : 0;
	mutex_unlock(&lock);
	return err;
}

int process_suspend_check(uint64_t *pool_bytes)
{
	struct moves moves;
	int err = process_check();

	*pool_bytes = 0;
	if (err)
		return err;
	if (!has_gate)
		return fail(-ENOTSUP, "nothing can hold back its work: start it with `cumoor run`");
	moves_init(&moves, NULL, whole);
	for (size_t i = 0; i < moves.count; i++)
		*pool_bytes += moves.items[i].account->memory->reserved;
	return moves_check(&moves);
}

static int suspend(uint64_t patience_ns, struct suspended *result)
{
	struct moves moves;
	int err = stop_work(patience_ns);

	if (err)
		return err;
	moves_init(&moves, NULL, whole);
	err = moves_out(&moves, patience_ns, result);
	if (err)
		restart_work();
	return err;
}

int process_suspend(uint64_t patience_ns, struct suspended *result)
{
	int err = process_suspend_check(&(uint64_t){ 0 });

	*result = (struct suspended){ 0 };
	if (err)
		return err;
	mutex_lock(&lock);
	if (state == CUMOOR_STATS_RUNNING) {
		set_state(CUMOOR_STATS_SUSPENDING);
		err = suspend(patience_ns, result);
		set_state(err ? CUMOOR_STATS_RUNNING : CUMOOR_STATS_SUSPENDED);
	}
	mutex_unlock(&lock);
	return err;
}

int process_resume(struct suspended *result)
{
	struct moves moves;
	int err = process_check();

	*result = (struct suspended){ 0 };
	if (err)
		return err;
	mutex_lock(&lock);
	if (state == CUMOOR_STATS_SUSPENDED) {
		set_state(CUMOOR_STATS_RESUMING);
		moves_init(&moves, NULL, whole);
		err = moves_back(&moves, result);
		set_state(err ? CUMOOR_STATS_SUSPENDED : CUMOOR_STATS_RUNNING);
		if (!err)
			restart_work();
	}
	mutex_unlock(&lock);
	return err;
}
