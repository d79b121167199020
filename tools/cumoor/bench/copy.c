// SPDX-License-Identifier: MIT
/* cumoor bench copy */

#include <sys/mman.h>

#include "bench/harness.h"

#define SMALL_BYTES (4 * KIB)
#define SMALL_COPIES 2000
#define MEDIUM_BYTES (16 * MIB) /* like one tensor of a model */

struct copy {
	struct cumoor_device *dev;
	void *dst, *src;
	size_t size;
	int repeats;
	int (*driver)(void *dst, const void *src, size_t size); /* NULL for cumoor_copy() */
};

static double time_copy(void *data)
{
	const struct copy *copy = data;
	double start = seconds_now();

	for (int i = 0; i < copy->repeats; i++) {
		if (!copy->driver)
			check(cumoor_copy(copy->dev, copy->dst, copy->src, copy->size, NULL));
		else if (copy->driver(copy->dst, copy->src, copy->size))
			die("the driver's copy failed");
	}
	check(cumoor_sync(copy->dev, NULL));
	return (seconds_now() - start) / copy->repeats;
}

/* As tensor.cpu() does: the kernel must first find and clear each page. */
static double time_copy_to_new_memory(void *data)
{
	struct copy copy = *(const struct copy *)data;
	double seconds;

	copy.dst =
		mmap(NULL, copy.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (copy.dst == MAP_FAILED)
		die("out of host memory");
	copy.repeats = 1;
	seconds = time_copy(&copy);
	munmap(copy.dst, copy.size);
	return seconds;
}

static double median_time(const struct bench *bench, struct copy copy, size_t size, void *driver)
{
	copy.size = size;
	copy.repeats = size == SMALL_BYTES ? SMALL_COPIES : 1;
	copy.driver = driver;
	time_copy(&copy);
	return bench_median(bench, time_copy, &copy);
}

static void measure(struct bench *bench, struct copy copy, bool to_device)
{
	void *driver =
		bench_driver_function(bench, to_device ? "cuMemcpyHtoD_v2" : "cuMemcpyDtoH_v2");
	double link = bench_link_rate(bench, to_device), gigabytes = (double)copy.size / 1e9;
	double ours = gigabytes / median_time(bench, copy, copy.size, NULL), theirs;

	bench_section(bench, to_device ? "to_device" : "from_device");
	bench_result(bench, "link_gbps", "pinned memory (the link)", link, "GB/s");
	bench_result(bench, "cumoor_gbps", "pageable memory, cumoor_copy", ours, "GB/s");
	bench_result(bench, "link_share", "  of the link", 100 * ours / link, "%");
	if (copy.size >= MEDIUM_BYTES)
		bench_result(bench, "medium_gbps", "16 MiB, cumoor_copy",
			     MEDIUM_BYTES / 1e9 / median_time(bench, copy, MEDIUM_BYTES, NULL),
			     "GB/s");
	if (!to_device)
		bench_result(bench, "new_memory_gbps", "to untouched memory, cumoor_copy",
			     gigabytes / bench_median(bench, time_copy_to_new_memory, &copy),
			     "GB/s");
	bench_result(bench, "small_us", "4 KiB, cumoor_copy",
		     1e6 * median_time(bench, copy, SMALL_BYTES, NULL), "us");
	if (!driver)
		return;
	theirs = gigabytes / median_time(bench, copy, copy.size, driver);
	bench_result(bench, "driver_gbps",
		     to_device ? "pageable memory, cuMemcpyHtoD" : "pageable memory, cuMemcpyDtoH",
		     theirs, "GB/s");
	bench_result(bench, "speedup", "  cumoor_copy is faster by", ours / theirs, "times");
	bench_result(bench, "driver_small_us", "4 KiB, the driver",
		     1e6 * median_time(bench, copy, SMALL_BYTES, driver), "us");
}

static int run(int argc, char **argv)
{
	uint64_t *pageable, state = 1;
	struct bench bench;
	void *device;
	size_t size;

	bench_parse(&bench, argc, argv);
	no_more_arguments(argc, argv);
	bench_begin(&bench);
	size = larger(bench.size ? bench.size : GIB, SMALL_BYTES);
	pageable = allocate(size, 1);
	for (size_t i = 0; i < size / sizeof(*pageable); i++)
		pageable[i] = random_next(&state);
	check(cumoor_alloc(bench.dev, size, NULL, &device));
	measure(&bench, (struct copy){ bench.dev, device, pageable, .size = size }, true);
	measure(&bench, (struct copy){ bench.dev, pageable, device, .size = size }, false);
	check(cumoor_free(bench.dev, device, NULL));
	free(pageable);
	return bench_end(&bench);
}

const struct command bench_copy_command = {
	"copy",
	"pageable copies, against the link and the driver",
	"[OPTIONS]\n"
	"\n"
	"Copy pageable memory to the device and back, and measure the link's own rate\n"
	"and the driver's in the same run.\n"
	"\n"
	"  --size SIZE  copy this much, not 1G\n" BENCH_OPTIONS_HELP "\n"
	"Example: cumoor bench copy --size 256M --json\n",
	run,
};
