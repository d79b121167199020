// SPDX-License-Identifier: MIT
/*
 * Suspending and resuming processes together. All are held, and quiet, before any memory moves.
 * They then move one at a time, so that each sees how much of the job's host memory is left.
 */

#include "cumoor.h"
#include "share/control/client.h"

#define FIRST_STALL_NS (50 * NS_PER_MS)
#define BREATH_NS (2 * NS_PER_MS)
#define RETRY_NS (100 * NS_PER_MS)
#define PAUSE_IN_TRIES 8
#define BRIEF_ANSWER_NS (10 * NS_PER_S)
#define UNDO_PATIENCE_NS (30 * NS_PER_S)

struct member {
	int pid;
	bool held, quiet;
	bool stuck; /* when the others began to catch up */
	bool moved; /* by this call */
	uint64_t bytes;
};

struct job {
	struct member *members;
	size_t count;
	struct member *moving;
};

#define for_each_member(member, job)                                                              \
	for (struct member * (member) = (job)->members; (member) < (job)->members + (job)->count; \
	     (member)++)

static int ask(const struct member *member, enum control_kind kind, struct control_answer *answer)
{
	return control_call(member->pid, &(struct control_request){ kind, 0 }, BRIEF_ANSWER_NS,
			    answer);
}

/* For requests whose failure changes nothing. The caller's message is kept. */
static void tell_held(struct job *job, enum control_kind kind)
{
	struct control_answer answer;
	struct error_text cause;

	error_save(&cause);
	for_each_member(member, job) if (member->held && member != job->moving)
		ask(member, kind, &answer);
	error_restore(&cause);
}

static void renew_holds(void *job)
{
	tell_held(job, CONTROL_HOLD);
}

static int ask_patiently(struct job *job, struct member *member, enum control_kind kind,
			 struct control_answer *answer)
{
	int err;

	job->moving = member;
	err = control_call_long(member->pid, &(struct control_request){ kind, 0 }, renew_holds, job,
				answer);
	job->moving = NULL;
	return err;
}

static int check_all(struct job *job)
{
	struct control_answer answer;
	bool any = false;

	for_each_member(member, job)
	{
		int err = ask_patiently(job, member, CONTROL_CHECK, &answer);

		if (err)
			return err;
		any |= answer.bytes || answer.was_suspended;
	}
	if (any)
		return 0;
	return fail(-ENOTSUP,
		    "process %d has no device memory on the pool, which is all that can be "
		    "suspended: start it with `cumoor run --pool`",
		    job->members->pid);
}

/* -EAGAIN, with the reason of one of them, unless all are quiet. */
static int poll_all(struct job *job, bool catching_up)
{
	struct control_answer answer;
	int result = 0;

	for_each_member(member, job)
	{
		bool step = catching_up && member->quiet;
		int err = ask(member, step ? CONTROL_STEP : CONTROL_HOLD, &answer);

		member->held = true;
		member->quiet = !err;
		member->stuck &= !member->quiet;
		if (err && err != -EAGAIN)
			return err;
		result = result ?: err;
	}
	return result;
}

static size_t count_stuck(const struct job *job)
{
	size_t stuck = 0;

	for_each_member(member, job) stuck += member->stuck;
	return stuck;
}

/*
 * Work that does not end may be waiting for a call that is held back. If that is another rank's
 * part of a collective, those that are quiet catch up, a call at a time, so as not to overtake. If
 * it is the process's own, all go on for a moment, and are caught at another point.
 */
static bool break_stall(struct job *job, bool have_caught_up)
{
	for_each_member(member, job) member->stuck = !member->quiet;
	if (!have_caught_up && count_stuck(job) < job->count)
		return true;
	tell_held(job, CONTROL_RELEASE);
	sleep_ns(BREATH_NS);
	return false;
}

static int give_up(uint64_t timeout_ns)
{
	return fail_within(-ETIMEDOUT, "gave up after %.1f s", (double)timeout_ns / NS_PER_S);
}

/* Stalls are borne for ever longer, since the work may just be long. */
static int hold_all(struct job *job, uint64_t timeout_ns)
{
	uint64_t start = now_ns(), since = start, stall_ns = FIRST_STALL_NS;
	bool catching_up = false;
	int err;

	while ((err = poll_all(job, catching_up)) == -EAGAIN) {
		if (now_ns() - start >= timeout_ns)
			return give_up(timeout_ns);
		if (catching_up && !count_stuck(job)) {
			catching_up = false;
			since = now_ns();
		} else if (now_ns() - since >= stall_ns) {
			catching_up = break_stall(job, catching_up);
			stall_ns += stall_ns / 4;
			since = now_ns();
		}
	}
	return err;
}

static int move(struct job *job, struct member *member, enum control_kind kind)
{
	struct control_answer answer = { 0 };
	int err = ask_patiently(job, member, kind, &answer);

	member->held |= answer.was_suspended;
	if (!err) {
		member->moved = answer.was_suspended == (kind == CONTROL_RESUME);
		member->bytes = answer.bytes;
	}
	renew_holds(job);
	return err;
}

/* Loads, saves and copies of cumoor's own go on during a hold, and may take long to end. */
static int move_once_settled(struct job *job, struct member *member, enum control_kind kind,
			     uint64_t timeout_ns)
{
	uint64_t start = now_ns();
	int err;

	while ((err = move(job, member, kind)) == -EAGAIN)
		if (now_ns() - start >= timeout_ns)
			return give_up(timeout_ns);
	return err;
}

/* False if some of it cannot be undone, which is added to the message. */
static bool undo(struct job *job, enum control_kind kind)
{
	struct error_text cause, failure;
	bool undone = true;

	for_each_member(member, job)
	{
		error_save(&cause);
		if (!member->moved || !move_once_settled(job, member, kind, UNDO_PATIENCE_NS)) {
			member->moved = false;
			error_restore(&cause);
			continue;
		}
		undone = false;
		error_save(&failure);
		error_restore(&cause);
		error_set("%s; and one stays %s, since %s", cumoor_error(),
			  kind == CONTROL_RESUME ? "suspended" : "running", failure.s);
	}
	return undone;
}

static int job_begin(struct job *job, const int *pids, size_t count)
{
	*job = (struct job){ .count = count };
	if (!pids || !count)
		return fail(-EINVAL, "no process is named");
	job->members = calloc(count, sizeof(*job->members));
	if (!job->members)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++)
		job->members[i].pid = pids[i];
	return 0;
}

static int job_end(struct job *job, int err, uint64_t *bytes)
{
	tell_held(job, CONTROL_RELEASE);
	for (size_t i = 0; i < job->count && bytes && !err; i++)
		bytes[i] = job->members[i].bytes;
	free(job->members);
	return err;
}

int cumoor_processes_suspend(const int *pids, size_t count, uint64_t timeout_ns, uint64_t *bytes)
{
	struct job job;
	int err = job_begin(&job, pids, count);

	if (err)
		return err;
	err = check_all(&job) ?: hold_all(&job, timeout_ns);
	for (size_t i = 0; i < count && !err; i++)
		err = move_once_settled(&job, &job.members[i], CONTROL_SUSPEND, timeout_ns);
	if (err)
		undo(&job, CONTROL_RESUME);
	return job_end(&job, err, bytes);
}

/* From the member at @next on, which is left at the one that fails. */
static int resume_all(struct job *job, size_t *next)
{
	for (size_t i = 0; i < job->count; i++, *next = (*next + 1) % job->count) {
		int err = move(job, &job->members[*next], CONTROL_RESUME);

		if (err)
			return err;
	}
	return 0;
}

/*
 * A job that waits holds no room, or two could each wait for the other's. The next try begins with
 * the member that found none, so that nothing is copied while that lasts. Where the members fit
 * only by turns, a random pause of several tries' length leaves the room to others for most of the
 * time, and puts two such jobs out of step.
 */
static int resume_once_there_is_room(struct job *job, uint64_t wait_ns)
{
	uint64_t start = now_ns(), seed = start ^ (uint64_t)job->members->pid;
	size_t next = 0;

	for (;;) {
		uint64_t began = now_ns(), pause_ns;
		int err = resume_all(job, &next);

		if (!err || !undo(job, CONTROL_SUSPEND) || err != -ENOMEM ||
		    now_ns() - start >= wait_ns)
			return err;
		pause_ns =
			RETRY_NS + random_next(&seed) % (PAUSE_IN_TRIES * (now_ns() - began) + 1);
		sleep_ns(min_u64(pause_ns, excess(wait_ns, now_ns() - start)));
	}
}

int cumoor_processes_resume(const int *pids, size_t count, uint64_t wait_ns, uint64_t *bytes)
{
	struct job job;
	int err = job_begin(&job, pids, count);

	return err ? err : job_end(&job, resume_once_there_is_room(&job, wait_ns), bytes);
}
