// SPDX-License-Identifier: MIT
#include "faults/sweep.h"

#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "rig/buffers.h"
#include "rig/heap.h"
#include "rig/spy.h"

enum manner {
	ONCE,
	FOR_GOOD, /* that call, and all after it */
	AFRESH,	  /* once, with a new process for each turn: this reaches what only a first use does
		   */
};

static const struct {
	const char *name;
	struct spied *calls;
} kinds[] = { { "allocation", &allocations },
	      { "driver call", &spy.any },
	      { "file call", &file_calls } };

static const struct scene *scene;
static unsigned int kind, turn;
static char outcome[512];

/* Shared with the turns' processes. */
static struct {
	bool reached;
	unsigned int errors;
} * tally;

void sweep_fail(const char *what, const char *file, int line)
{
	ck_abort_msg("%s:%d: %s is false after %s %u failed %s (%s); the last error: %s", file,
		     line, what, kinds[kind].name, turn,
		     kinds[kind].calls->lasting ? "for good" : "once", outcome, cumoor_error());
}

bool buffer_is(struct cumoor_buffer *buffer, const void *bytes)
{
	struct cumoor_access access = { buffer, CUMOOR_READ, NULL };
	bool same;

	HOLDS(!cumoor_acquire(NULL, &access, 1, NULL));
	same = !memcmp(access.ptr, bytes, info_of(buffer).size);
	HOLDS(!cumoor_release(NULL, &access, 1, NULL));
	return same;
}

void leave_out_cgroups(void)
{
	write_text("root/proc/meminfo", "MemTotal: 16777216 kB\n");
	configure("CUMOOR_SYSROOT", "root");
}

/* The spill file stays open, and so do rings, memfds, the module, and whatever a driver opens. */
static bool should_be_closed(const char *path)
{
	if (on_cuda() && !strstr(path, "/cumoor-tests-"))
		return false;
	return *path == '/' && !strstr(path, "/memfd:") && !strstr(path, "/spill/") &&
	       strcmp(path, "/dev/cumoor") != 0;
}

static int count_open_files(void)
{
	int count = 0;
	glob_t found;

	OK(glob("/proc/self/fd/*", 0, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char path[256] = "";

		if (readlink(found.gl_pathv[i], path, sizeof(path) - 1) > 0)
			count += should_be_closed(path);
	}
	globfree(&found);
	return count;
}

static void assert_nothing_is_held(void)
{
	HOLDS(!cumoor_sync(dev, NULL) && !cumoor_trim(dev, 0) && !cumoor_trim(NULL, 0));
	HOLDS(!stats().blocks && !stats().pending_bytes && !stats().reserved_bytes);
	HOLDS(!pinned_stats().blocks && !pinned_stats().reserved_bytes);
	HOLDS(!spy.pages && !spy.registrations && !spy.refused_unmaps);
}

static int attempt_with_failure(void)
{
	struct spied *calls = kinds[kind].calls;
	unsigned int before = calls->calls;
	int err;

	cumoor_size_parse("stale", &(uint64_t){ 0 });
	calls->fail_in = turn;
	err = scene->attempt();
	calls->fail_in = 0;
	tally->reached = calls->calls - before >= turn;
	snprintf(outcome, sizeof(outcome), "%d, %s", err, err ? cumoor_error() : "no error");
	if (getenv("CUMOOR_TEST_VERBOSE"))
		printf("%s %u: %s\n", kinds[kind].name, turn, outcome);
	return err;
}

static void take_turn(void)
{
	int files = count_open_files(), err;

	if (scene->before)
		scene->before();
	err = attempt_with_failure();
	if (err) {
		tally->errors++;
		HOLDS(tally->reached && !strstr(cumoor_error(), "\"stale\""));
		HOLDS(err == -ENOMEM || err == -EIO || err == -EAGAIN);
		scene->check(err);
		HOLDS(!scene->attempt());
	}
	scene->check(0);
	assert_nothing_is_held();
	HOLDS(count_open_files() == files);
}

static void prepare(void)
{
	OK(mkdir("spill", 0700) && errno != EEXIST);
	configure("CUMOOR_SPILL_DIR", "spill");
	configure("CUMOOR_IO_SLOT", "256K");
	configure("CUMOOR_IO_THREADS", "2");
	/* What a ring leaves undone goes this way too, as ring.c shows. */
	if (kinds[kind].calls == &file_calls)
		configure("CUMOOR_IO", "threads");
	capture_log();
	spy_install();
	scene->set_up();
}

static void take_turn_afresh(void)
{
	prepare();
	take_turn();
}

/* Under a sanitizer, most sweeps take only every so many turns. */
static unsigned int stride_for(enum manner manner)
{
	if (!sanitized() || getenv("CUMOOR_TEST_FULL"))
		return 1;
	return manner == AFRESH || under_tsan() ? 23 : manner == ONCE ? 1 : 7;
}

void sweep(const struct scene *wanted, int way)
{
	bool afresh = way / 3 == AFRESH;
	unsigned int stride = stride_for(way / 3);

	scene = wanted;
	kind = way % 3;
	kinds[kind].calls->lasting = way / 3 == FOR_GOOD;
	tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (on_cuda() && (afresh || kinds[kind].calls != &spy.any))
		skip("a real driver is slow to start, and its own allocations and files must not fail");
	enter_scratch_in_memory();
	if (!afresh)
		prepare();
	turn = 1;
	do {
		if (afresh)
			HOLDS(!run_in_child(take_turn_afresh));
		else
			take_turn();
		turn += stride;
	} while (tally->reached);
	ck_assert(tally->errors || stride > 1);
}
