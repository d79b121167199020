// SPDX-License-Identifier: MIT
/* cumoor bench buffer */

#include <string.h>

#include "bench/kernel.h"

#define CALLS 20000
#define RESIDENT 32 /* buffers that the limit holds */
#define OVER 4	    /* times the limit */
#define AHEAD 2

struct trial {
	struct cumoor_device *dev;
	cumoor_stream stream;
	struct cumoor_buffer *buffers[OVER * RESIDENT];
	size_t size;
	enum cumoor_mode modes[2]; /* in turn */
	bool prefetch;
};

static double time_launches(void *data)
{
	const struct trial *trial = data;
	double start = seconds_now();

	for (int i = 0; i < CALLS; i++)
		launch_spin(0, trial->stream);
	check(cumoor_sync(trial->dev, trial->stream));
	return (seconds_now() - start) / CALLS;
}

static double time_records(void *data)
{
	const struct trial *trial = data;
	const struct cumoor_platform *platform;
	void *context, *event;
	double start;

	check(cumoor_device_platform(trial->dev, &platform, &context));
	if (platform->event_create(context, &event))
		die("cannot create an event");
	start = seconds_now();
	for (int i = 0; i < CALLS; i++)
		if (platform->event_record(context, event, trial->stream))
			die("cannot record an event");
	check(cumoor_sync(trial->dev, trial->stream));
	return (seconds_now() - start) / CALLS;
}

static double time_pairs(void *data)
{
	const struct trial *trial = data;
	double start = seconds_now();

	for (int i = 0; i < CALLS; i++) {
		struct cumoor_access access = { trial->buffers[0], trial->modes[i % 2], NULL };

		check(cumoor_acquire(trial->dev, &access, 1, trial->stream));
		check(cumoor_release(trial->dev, &access, 1, trial->stream));
	}
	check(cumoor_sync(trial->dev, trial->stream));
	return (seconds_now() - start) / CALLS;
}

static void report_pairs(struct bench *bench, struct trial *trial, const char *section,
			 double launch)
{
	static const struct {
		const char *key, *label;
		enum cumoor_mode modes[2];
	} kinds[] = {
		{ "write", "acquire and release, to write", { CUMOOR_WRITE, CUMOOR_WRITE } },
		{ "read", "to read", { CUMOOR_READ, CUMOOR_READ } },
		{ "alternate", "to write and to read in turn", { CUMOOR_WRITE, CUMOOR_READ } },
	};
	char key[32];

	bench_section(bench, section);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		double pair;

		memcpy(trial->modes, kinds[i].modes, sizeof(trial->modes));
		pair = bench_median(bench, time_pairs, trial);
		snprintf(key, sizeof(key), "%s_ns", kinds[i].key);
		bench_result(bench, key, kinds[i].label, 1e9 * pair, "ns");
		snprintf(key, sizeof(key), "%s_share", kinds[i].key);
		bench_result(bench, key, "  of a launch", 100 * pair / launch, "%");
	}
}

static void measure_calls(struct bench *bench, struct trial *trial)
{
	double launch = bench_median(bench, time_launches, trial);

	bench_section(bench, "driver");
	bench_result(bench, "launch_ns", "a kernel launch", 1e9 * launch, "ns");
	bench_result(bench, "record_ns", "an event record",
		     1e9 * bench_median(bench, time_records, trial), "ns");
	check(cumoor_buffer_create(MIB, &trial->buffers[0]));
	report_pairs(bench, trial, "unattached", launch);
	check(cumoor_stream_attach(trial->dev, trial->stream));
	report_pairs(bench, trial, "attached", launch);
	cumoor_buffer_unref(trial->buffers[0]);
}

static double time_pass(void *data)
{
	const struct trial *trial = data;
	size_t count = ARRAY_SIZE(trial->buffers);
	double start = seconds_now();

	for (size_t i = 0; i < count; i++) {
		struct cumoor_access access = { trial->buffers[i], CUMOOR_READ, NULL };

		for (size_t next = i; trial->prefetch && next <= i + AHEAD && next < count; next++)
			check(cumoor_prefetch(trial->dev, trial->buffers[next]));
		check(cumoor_acquire(trial->dev, &access, 1, trial->stream));
		launch_read(access.ptr, trial->size, trial->stream);
		check(cumoor_release(trial->dev, &access, 1, trial->stream));
	}
	check(cumoor_sync(trial->dev, trial->stream));
	return seconds_now() - start;
}

static void measure_passes(struct bench *bench, struct trial *trial)
{
	double link = bench_link_rate(bench, true), gigabytes, rate, moved;
	struct cumoor_traffic before, after;

	trial->size = larger((bench->size ? bench->size : 2 * GIB) / RESIDENT / MIB, 1) * MIB;
	gigabytes = (double)(OVER * RESIDENT * trial->size) / 1e9;
	check(cumoor_trim(trial->dev, 0));
	check(cumoor_limit_set(trial->dev, RESIDENT * trial->size));
	for (size_t i = 0; i < ARRAY_SIZE(trial->buffers); i++) {
		struct cumoor_access access = { .mode = CUMOOR_WRITE };

		check(cumoor_buffer_create(trial->size, &access.buffer));
		check(cumoor_acquire(NULL, &access, 1, NULL));
		check(cumoor_release(NULL, &access, 1, NULL));
		trial->buffers[i] = access.buffer;
	}
	time_pass(trial);
	bench_section(bench, "passes");
	bench_result(bench, "link_gbps", "pinned memory (the link)", link, "GB/s");
	bench_result(bench, "demand_gbps", "reading four times the limit, on demand",
		     gigabytes / bench_median(bench, time_pass, trial), "GB/s");
	trial->prefetch = true;
	before = stats_of(trial->dev).traffic[CUMOOR_HOST_TO_DEVICE];
	rate = gigabytes / bench_median(bench, time_pass, trial);
	after = stats_of(trial->dev).traffic[CUMOOR_HOST_TO_DEVICE];
	bench_result(bench, "prefetch_gbps", "with prefetch", rate, "GB/s");
	moved = (double)(after.bytes - before.bytes) / 1e9 / gigabytes / bench->runs;
	bench_result(bench, "moved_share", "  of what was read, moved", 100 * moved, "%");
	bench_result(bench, "link_share", "  those moves, of the link", 100 * moved * rate / link,
		     "%");
	for (size_t i = 0; i < ARRAY_SIZE(trial->buffers); i++)
		cumoor_buffer_unref(trial->buffers[i]);
}

static int run(int argc, char **argv)
{
	struct trial trial = { 0 };
	struct bench bench;

	bench_parse(&bench, argc, argv);
	no_more_arguments(argc, argv);
	bench_begin(&bench);
	kernels_load(&bench);
	trial.dev = bench.dev;
	check(cumoor_stream_create(bench.dev, &trial.stream));
	measure_calls(&bench, &trial);
	measure_passes(&bench, &trial);
	check(cumoor_stream_destroy(bench.dev, trial.stream));
	return bench_end(&bench);
}

const struct command bench_buffer_command = {
	"buffer",
	"acquiring buffers, and reading more than the device holds",
	"[OPTIONS]\n"
	"\n"
	"Time the acquire and release of a current buffer against a kernel launch. Then\n"
	"read four times the device's limit from pinned memory, again and again.\n"
	"\n"
	"  --size SIZE  the limit, not 2G\n" BENCH_OPTIONS_HELP "\n"
	"Example: cumoor bench buffer --size 1G\n",
	run,
};
