// SPDX-License-Identifier: MIT
/* cumoor bench load */

#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/files.h"
#include "bench/harness.h"
#include "common/weights.h"

#define SMALL_TENSOR 1000
#define MOST_TENSORS 200000

struct subject {
	struct cumoor_device *dev;
	const char *path;
	struct cumoor_model *model; /* open throughout, to get at its files */
	bool uncached;
	double gigabytes;
	double link_gbps;
	unsigned int threads; /* of the fastest way found to read the disk */
	size_t piece;
};

/* From opening the model, with an empty pool, until the stream is idle. */
static double time_load(void *data)
{
	struct subject *subject = data;
	struct weights weights;
	double seconds;

	if (subject->uncached)
		model_uncache(subject->model);
	check(cumoor_trim(subject->dev, 0));
	seconds = seconds_now();
	weights_open(&weights, subject->path);
	weights_load(&weights, subject->dev, NULL, NULL);
	seconds = seconds_now() - seconds;
	subject->gigabytes = (double)weights.bytes / 1e9;
	weights_close(&weights, subject->dev);
	return seconds;
}

static void measure_cached(struct bench *bench, struct subject *subject)
{
	double first, seconds, link;
	uint64_t pinned;

	model_cache(subject->model);
	first = time_load(subject);
	seconds = bench_median(bench, time_load, subject);
	pinned = stats_of(NULL).peak_reserved_bytes;
	link = subject->link_gbps = bench_link_rate(bench, true);

	bench_section(bench, "cached");
	bench_result(bench, "gigabytes", "the model", subject->gigabytes, "GB");
	bench_result(bench, "link_gbps", "pinned memory (the link)", link, "GB/s");
	bench_result(bench, "first_gbps", "first load of the process", subject->gigabytes / first,
		     "GB/s");
	bench_result(bench, "first_share", "  of later loads", 100 * seconds / first, "%");
	bench_result(bench, "gbps", "later loads", subject->gigabytes / seconds, "GB/s");
	bench_result(bench, "link_share", "  of the link",
		     100 * subject->gigabytes / seconds / link, "%");
	bench_result(bench, "pinned_mib", "pinned at most", (double)pinned / MIB, "MiB");
}

/* The same tensors in a file that cumoor has saved, and which therefore has checksums. */
static const char *save_copy(const struct subject *subject)
{
	struct cumoor_entry *entries;
	struct weights weights;

	weights_open(&weights, subject->path);
	weights_load(&weights, subject->dev, NULL, NULL);
	entries = weights_entries(&weights);
	check(cumoor_save(subject->dev, scratch_copy(), entries, weights.count, NULL, NULL));
	free(entries);
	weights_close(&weights, subject->dev);
	return scratch_copy();
}

static double time_second_load(void *pair)
{
	return time_load((struct subject *)pair + 1);
}

/* Both files come into the cache in one way, since the size of its folios bears on the speed. */
static void measure_checksums(struct bench *bench, const struct subject *subject)
{
	struct subject pair[2] = { *subject, *subject };
	double medians[2];

	pair[1].path = save_copy(subject);
	check(cumoor_model_open(pair[1].path, &pair[1].model));
	for (size_t i = 0; i < 2; i++) {
		model_uncache(pair[i].model);
		model_cache(pair[i].model);
		time_load(&pair[i]);
	}
	bench_in_turn(bench, time_load, time_second_load, pair, medians);
	cumoor_model_close(pair[1].model);
	scratch_clear(pair[1].path);
	bench_section(bench, "checksums");
	bench_result(bench, "unchecked_gbps", "cached loads, with none",
		     pair[0].gigabytes / medians[0], "GB/s");
	bench_result(bench, "checked_gbps", "cached loads that check them",
		     pair[1].gigabytes / medians[1], "GB/s");
	bench_result(bench, "cost", "  more time", 100 * (medians[1] / medians[0] - 1), "%");
}

/* A memfd is on tmpfs, but cannot be left behind, and is not bound by the size of /dev/shm. */
static int copy_to_tmpfs(int fd)
{
	struct stat st;
	off_t done = 0;
	int copy;

	if (fstat(fd, &st) || (uint64_t)st.st_size > system_info().memory_bytes / 4)
		return -1;
	copy = memfd_create("model", MFD_CLOEXEC);
	while (copy >= 0 && done < st.st_size) {
		if (sendfile(copy, fd, &done, st.st_size - done) <= 0) {
			close(copy);
			return -1;
		}
	}
	return copy;
}

/* Its pages are usually small ones, which cost more to map than a disk's cached folios. */
static void measure_tmpfs(struct bench *bench, const struct subject *model)
{
	const struct cumoor_tensor *first = cumoor_model_tensor(model->model, 0);
	int fd = first ? copy_to_tmpfs(first->fd) : -1;
	char path[32];
	struct subject subject = { .dev = model->dev, .path = path };
	double seconds;

	if (fd < 0) {
		fprintf(stderr,
			"cumoor: the model cannot be copied to memory: no loads from tmpfs\n");
		return;
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	time_load(&subject);
	seconds = bench_median(bench, time_load, &subject);
	close(fd);
	bench_section(bench, "tmpfs");
	bench_result(bench, "gigabytes", "the model's first file", subject.gigabytes, "GB");
	bench_result(bench, "gbps", "later loads", subject.gigabytes / seconds, "GB/s");
	bench_result(bench, "link_share", "  of the link",
		     100 * subject.gigabytes / seconds / model->link_gbps, "%");
}

static double direct_rate(void *data)
{
	const struct subject *subject = data;

	model_uncache(subject->model);
	return model_direct_rate(subject->model, subject->threads, subject->piece);
}

/* Disks differ in what they like, so try a shallow and a deep queue. */
static bool choose_queue(struct subject *subject)
{
	double shallow = model_direct_rate(subject->model, 4, 16 * MIB);
	double deep = model_direct_rate(subject->model, 32, 2 * MIB);

	subject->threads = shallow > deep ? 4 : 32;
	subject->piece = shallow > deep ? 16 * MIB : 2 * MIB;
	return deep > 0;
}

static void measure_uncached(struct bench *bench, struct subject *subject)
{
	double medians[2], disk, rate, again;

	model_uncache(subject->model);
	if (!choose_queue(subject)) {
		fprintf(stderr,
			"cumoor: the model is on no disk with O_DIRECT: no uncached loads\n");
		return;
	}
	subject->uncached = true;
	bench_in_turn(bench, direct_rate, time_load, subject, medians);
	disk = medians[0];
	rate = subject->gigabytes / medians[1];
	subject->uncached = false;
	again = subject->gigabytes / time_load(subject);
	bench_section(bench, "uncached");
	bench_result(bench, "disk_gbps", "O_DIRECT reads alone (the disk)", disk, "GB/s");
	bench_result(bench, "gbps", "loads", rate, "GB/s");
	bench_result(bench, "disk_share", "  of the disk", 100 * rate / disk, "%");
	bench_result(bench, "again_gbps", "the load after one of those", again, "GB/s");
}

static void measure_small_tensors(struct bench *bench)
{
	bench_section(bench, "small_tensors");
	for (unsigned int count = MOST_TENSORS / 8; count <= MOST_TENSORS; count *= 2) {
		struct subject subject = { bench->dev,
					   scratch_model((uint64_t)count * SMALL_TENSOR, count),
					   .uncached = false };
		char key[32], label[64];

		snprintf(key, sizeof(key), "us_each_of_%u", count);
		snprintf(label, sizeof(label), "%u tensors of %d bytes, each", count, SMALL_TENSOR);
		bench_result(bench, key, label,
			     1e6 * bench_median(bench, time_load, &subject) / count, "us");
	}
}

static int run(int argc, char **argv)
{
	struct subject subject = { 0 };
	struct bench bench;

	bench_parse(&bench, argc, argv);
	bench_begin(&bench);
	if (bench.argument_count > 1)
		usage_error("name at most one model");
	subject.dev = bench.dev;
	subject.path = bench.argument_count ? bench.arguments[0]
					    : scratch_model(bench.size ? bench.size : 8 * GIB, 0);
	check(cumoor_model_open(subject.path, &subject.model));
	measure_cached(&bench, &subject);
	if (!bench.argument_count)
		measure_checksums(&bench, &subject);
	if (!bench.quick) {
		measure_tmpfs(&bench, &subject);
		measure_uncached(&bench, &subject);
	}
	cumoor_model_close(subject.model);
	if (!bench.quick)
		measure_small_tensors(&bench);
	return bench_end(&bench);
}

const struct command bench_load_command = {
	"load",
	"model loads, against the link and the disk",
	"[OPTIONS] [PATH]\n"
	"\n"
	"Load a model from the page cache, tmpfs and the disk, and measure the link's and\n"
	"the disk's own rates in the same run. This drops the model from the page cache.\n"
	"With no PATH it writes a model of its own in TMPDIR or /var/tmp, and also\n"
	"measures what checksums cost, on a second copy that has them.\n"
	"\n"
	"  --size SIZE  make that model this large, not 8G\n"
	"  --quick      only the cached loads\n" BENCH_OPTIONS_HELP "\n"
	"Example: cumoor bench load --quick models/llama-3-8b\n",
	run,
};
