// SPDX-License-Identifier: MIT
/* cumoor bench save */

#include <string.h>

#include "bench/files.h"
#include "bench/harness.h"
#include "common/weights.h"

#define SMALL_TENSOR 1000
#define SMALL_TENSORS 200000

/* A model on the device, and where to save it. */
struct subject {
	struct cumoor_device *dev;
	struct weights weights;
	struct cumoor_entry *entries;
	const char *path;
	double gigabytes;
	unsigned int threads; /* of the fastest way found to write the disk */
	size_t piece;
};

static void subject_open(struct subject *subject, struct cumoor_device *dev, const char *model)
{
	const struct weights *weights = &subject->weights;

	*subject = (struct subject){ .dev = dev, .path = scratch_copy() };
	weights_open(&subject->weights, model);
	if (!weights->bytes)
		die("%s has no bytes to save", model);
	weights_load(&subject->weights, dev, NULL, NULL);
	subject->gigabytes = (double)weights->bytes / 1e9;
	subject->entries = weights_entries(weights);
}

static void subject_close(struct subject *subject)
{
	free(subject->entries);
	weights_close(&subject->weights, subject->dev);
}

static double time_replacing(void *data)
{
	const struct subject *subject = data;
	double start = seconds_now();

	check(cumoor_save(subject->dev, subject->path, subject->entries, subject->weights.count,
			  NULL, NULL));
	return seconds_now() - start;
}

static double time_save(void *data)
{
	scratch_clear(((const struct subject *)data)->path);
	return time_replacing(data);
}

/* No earlier checkpoint is still being deleted, as when a job saves now and then. */
static double time_replacing_at_rest(void *data)
{
	time_save(data);
	return time_replacing(data);
}

static double direct_rate(void *data)
{
	const struct subject *subject = data;

	return disk_write_rate(subject->path, subject->weights.bytes, subject->threads,
			       subject->piece);
}

/* Disks differ in what they like, so try a shallow and a deep queue. */
static void choose_queue(struct subject *subject)
{
	double shallow = disk_write_rate(subject->path, subject->weights.bytes, 4, 16 * MIB);
	double deep = disk_write_rate(subject->path, subject->weights.bytes, 32, 2 * MIB);

	subject->threads = shallow > deep ? 4 : 32;
	subject->piece = shallow > deep ? 16 * MIB : 2 * MIB;
}

/* A line of /proc/self/status, in MiB. */
static double process_mib(const char *key)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	double kib = 0;

	while (status && fgets(line, sizeof(line), status))
		if (!strncmp(line, key, strlen(key)))
			kib = strtod(line + strlen(key), NULL);
	if (status)
		fclose(status);
	return kib / 1024;
}

/* How far a save raises the resident set, pinned memory included. Never an underestimate. */
static double host_memory_mib(struct subject *subject)
{
	FILE *peak = fopen("/proc/self/clear_refs", "we");
	double before;

	check(cumoor_trim(NULL, 0));
	if (peak) {
		fputs("5", peak);
		fclose(peak);
	}
	before = process_mib("VmRSS:");
	time_save(subject);
	return process_mib("VmHWM:") - before;
}

static void measure_durable(struct bench *bench, struct subject *subject)
{
	double memory = host_memory_mib(subject), medians[2], disk, rate;

	choose_queue(subject);
	bench_in_turn(bench, direct_rate, time_save, subject, medians);
	disk = medians[0];
	rate = subject->gigabytes / medians[1];
	bench_section(bench, "durable");
	bench_result(bench, "gigabytes", "the model", subject->gigabytes, "GB");
	if (disk > 0)
		bench_result(bench, "disk_gbps", "O_DIRECT writes and fsync alone (the disk)", disk,
			     "GB/s");
	bench_result(bench, "gbps", "saves", rate, "GB/s");
	if (disk > 0)
		bench_result(bench, "disk_share", "  of the disk", 100 * rate / disk, "%");
	bench_in_turn(bench, direct_rate, time_replacing_at_rest, subject, medians);
	disk = medians[0];
	rate = subject->gigabytes / medians[1];
	bench_result(bench, "replacing_gbps", "saves that replace a checkpoint", rate, "GB/s");
	if (disk > 0)
		bench_result(bench, "replacing_share", "  of the disk", 100 * rate / disk, "%");
	rate = subject->gigabytes / bench_median(bench, time_replacing, subject);
	bench_result(bench, "back_to_back_gbps", "the same, with no pause between them", rate,
		     "GB/s");
	if (disk > 0)
		bench_result(bench, "back_to_back_share", "  of the disk", 100 * rate / disk, "%");
	bench_result(bench, "host_mib", "host memory", memory, "MiB");
	scratch_clear(subject->path);
}

/* From the call until the stream is free for more work. */
static double time_stall(void *data)
{
	const struct subject *subject = data;
	struct cumoor_request *request;
	double seconds = seconds_now();

	check(cumoor_save_async(subject->dev, subject->path, subject->entries,
				subject->weights.count, NULL, NULL, &request));
	check(cumoor_sync(subject->dev, NULL));
	seconds = seconds_now() - seconds;
	check(cumoor_request_wait(request, NULL));
	return seconds;
}

static void measure_background(struct bench *bench, struct subject *subject)
{
	double link = bench_link_rate(bench, false), first = time_stall(subject);
	double stall = bench_median(bench, time_stall, subject);

	bench_section(bench, "background");
	bench_result(bench, "link_gbps", "to pinned memory (the link)", link, "GB/s");
	bench_result(bench, "first_stall_ms", "stall of the first save, which pins", 1e3 * first,
		     "ms");
	bench_result(bench, "stall_ms", "stall of later saves", 1e3 * stall, "ms");
	bench_result(bench, "stall_ratio", "  of bytes / link", stall * link / subject->gigabytes,
		     "times");
}

static void measure_small_tensors(struct bench *bench)
{
	struct subject subject;

	subject_open(&subject, bench->dev,
		     scratch_model((uint64_t)SMALL_TENSORS * SMALL_TENSOR, SMALL_TENSORS));
	bench_section(bench, "small_tensors");
	bench_result(bench, "us_each", "200,000 tensors of 1,000 bytes, each",
		     1e6 * bench_median(bench, time_save, &subject) / SMALL_TENSORS, "us");
	bench_result(bench, "stall_us_each", "  stall in the background",
		     1e6 * bench_median(bench, time_stall, &subject) / SMALL_TENSORS, "us");
	subject_close(&subject);
}

static int run(int argc, char **argv)
{
	struct subject subject;
	struct bench bench;

	bench_parse(&bench, argc, argv);
	if (bench.argument_count > 1)
		usage_error("name at most one model");
	bench_begin(&bench);
	subject_open(&subject, bench.dev,
		     bench.argument_count ? bench.arguments[0]
					  : scratch_model(bench.size ? bench.size : 4 * GIB, 0));
	/* Or the kernel would still be writing it during the first runs. */
	model_flush(subject.weights.model);
	measure_durable(&bench, &subject);
	measure_background(&bench, &subject);
	subject_close(&subject);
	if (!bench.quick)
		measure_small_tensors(&bench);
	return bench_end(&bench);
}

const struct command bench_save_command = {
	"save",
	"durable and background saves, against the disk and the link",
	"[OPTIONS] [PATH]\n"
	"\n"
	"Load a model, save it again and again in TMPDIR or /var/tmp, and measure the\n"
	"disk's and the link's own rates in the same run. With no PATH it first writes\n"
	"a model of its own there.\n"
	"\n"
	"  --size SIZE  make that model this large, not 4G\n"
	"  --quick      leave out the small tensors\n" BENCH_OPTIONS_HELP "\n"
	"Example: TMPDIR=/scratch cumoor bench save\n",
	run,
};
