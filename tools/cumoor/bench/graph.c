// SPDX-License-Identifier: MIT
/* cumoor bench graph */

#include "bench/kernel.h"

#define CHAIN 20000
#define CHAIN_RUNS 11 /* at least */
#define BRANCHES 8
#define BRANCH_TASKS 100
#define LAYERS 100
#define PRODUCT_LIMIT (768 * MIB)

struct trial {
	struct cumoor_device *dev;
	cumoor_stream stream;
	struct cumoor_graph *graph;
};

static int spin(const struct cumoor_access *accesses, cumoor_stream s, void *ns)
{
	launch_spin((uintptr_t)ns, s);
	return 0;
}

static int queue_nothing(const struct cumoor_access *accesses, cumoor_stream s, void *data)
{
	return 0;
}

/* Each task reads the temporary that the one before wrote, and writes a new one. */
static void add_chain(struct trial *trial, size_t tasks, size_t size, cumoor_task_fn fn,
		      uint64_t ns)
{
	struct cumoor_access both[] = { { .mode = CUMOOR_OVERWRITE }, { .mode = CUMOOR_READ } };
	struct cumoor_task task = { sizeof(task),	   "layer", trial->dev, fn,
				    (void *)(uintptr_t)ns, both,    1 };

	if (!trial->graph)
		check(cumoor_graph_create(&trial->graph));
	for (size_t i = 0; i < tasks; i++, task.count = 2) {
		both[1].buffer = both[0].buffer;
		check(cumoor_graph_add_temporary(trial->graph, size, &both[0].buffer));
		check(cumoor_graph_add(trial->graph, &task, NULL));
	}
}

static void drop_graph(struct trial *trial)
{
	cumoor_graph_destroy(trial->graph);
	trial->graph = NULL;
}

static double time_run(void *data)
{
	const struct trial *trial = data;
	double start = seconds_now();

	check(cumoor_graph_run(trial->graph, trial->dev, trial->stream));
	check(cumoor_sync(trial->dev, trial->stream));
	return seconds_now() - start;
}

/* The time includes a first run, in which the driver moves the graph to the device. */
static double freeze(struct trial *trial)
{
	double start = seconds_now();

	check(cumoor_graph_freeze(trial->graph));
	time_run(trial);
	return seconds_now() - start;
}

static double time_by_hand(void *data)
{
	const struct trial *trial = data;
	double start = seconds_now();

	for (int i = 0; i < CHAIN; i++)
		launch_spin(0, trial->stream);
	check(cumoor_sync(trial->dev, trial->stream));
	return seconds_now() - start;
}

static void measure_chain(struct bench *bench, struct trial *trial)
{
	struct bench often = *bench;
	double each = 1e9 / CHAIN, seconds[2];

	/* A launch's cost wavers by more than the difference that is sought. */
	often.runs = larger(bench->runs, CHAIN_RUNS);
	add_chain(trial, CHAIN, 4 * KIB, spin, 0);
	time_by_hand(trial);
	time_run(trial);
	bench_in_turn(&often, time_by_hand, time_run, trial, seconds);
	bench_section(bench, "chain");
	bench_result(bench, "by_hand_ns", "an empty kernel, launched by hand", seconds[0] * each,
		     "ns");
	bench_result(bench, "graph_ns", "as a task that allocates and frees", seconds[1] * each,
		     "ns");
	bench_result(bench, "ratio", "  against by hand, timed in turn", seconds[1] / seconds[0],
		     "times");
	bench_result(bench, "freeze_ns", "freezing, for each task", freeze(trial) * each, "ns");
	bench_in_turn(&often, time_by_hand, time_run, trial, seconds);
	bench_result(bench, "frozen_ns", "as a task of a frozen graph", seconds[1] * each, "ns");
	bench_result(bench, "frozen_ratio", "  against by hand, timed in turn",
		     seconds[1] / seconds[0], "times");
	drop_graph(trial);
}

static void measure_size(struct bench *bench, struct trial *trial, size_t tasks)
{
	double start = seconds_now(), each = 1e9 / (double)tasks;
	char section[32];

	add_chain(trial, tasks, 4 * KIB, queue_nothing, 0);
	snprintf(section, sizeof(section), "tasks_%zu", tasks);
	bench_section(bench, section);
	bench_result(bench, "build_ns", "building, for each task", (seconds_now() - start) * each,
		     "ns");
	bench_result(bench, "first_run_ns", "planning and the first run", time_run(trial) * each,
		     "ns");
	bench_result(bench, "run_ns", "later runs, without kernels",
		     bench_median(bench, time_run, trial) * each, "ns");
	drop_graph(trial);
}

/* Unfrozen, and then frozen. */
static void time_on_streams(const struct bench *bench, struct trial *trial, unsigned int streams,
			    double seconds[2])
{
	check(cumoor_graph_set(trial->graph, CUMOOR_GRAPH_STREAMS, streams));
	time_run(trial);
	seconds[0] = bench_median(bench, time_run, trial);
	freeze(trial);
	seconds[1] = bench_median(bench, time_run, trial);
	check(cumoor_graph_thaw(trial->graph));
}

static void measure_branches(struct bench *bench, struct trial *trial, unsigned int microseconds)
{
	double serial[2], parallel[2];
	char section[32];

	for (int i = 0; i < BRANCHES; i++)
		add_chain(trial, BRANCH_TASKS, 4 * KIB, spin, microseconds * 1000ULL);
	time_on_streams(bench, trial, BRANCHES, parallel);
	time_on_streams(bench, trial, 1, serial);
	snprintf(section, sizeof(section), "branches_of_%u_us_kernels", microseconds);
	bench_section(bench, section);
	bench_result(bench, "one_stream_ms", "eight branches on one stream", 1e3 * serial[0], "ms");
	bench_result(bench, "eight_streams_ms", "on eight", 1e3 * parallel[0], "ms");
	bench_result(bench, "speedup", "  sooner by", serial[0] / parallel[0], "times");
	bench_result(bench, "frozen_one_stream_ms", "frozen, on one stream", 1e3 * serial[1], "ms");
	bench_result(bench, "frozen_eight_streams_ms", "frozen, on eight", 1e3 * parallel[1], "ms");
	bench_result(bench, "frozen_speedup", "  sooner than unfrozen on one by",
		     serial[0] / parallel[1], "times");
	drop_graph(trial);
}

/* The runs follow each other with no wait in between. */
static double peak_mib(const struct bench *bench, struct trial *trial, bool frozen)
{
	check(cumoor_trim(trial->dev, 0));
	check(cumoor_peaks_reset(trial->dev));
	if (frozen)
		freeze(trial);
	for (unsigned int i = 0; i < bench->runs; i++)
		check(cumoor_graph_run(trial->graph, trial->dev, trial->stream));
	check(cumoor_sync(trial->dev, trial->stream));
	return (double)stats_of(trial->dev).peak_reserved_bytes / MIB;
}

static void measure_memory(struct bench *bench, struct trial *trial)
{
	size_t size = 100 * MIB;

	add_chain(trial, LAYERS, size, spin, 20000);
	bench_section(bench, "memory");
	bench_result(bench, "live_mib", "live buffers in a chain of 100 layers",
		     2.0 * (double)size / MIB, "MiB");
	bench_result(bench, "reserved_mib", "the most that was reserved",
		     peak_mib(bench, trial, false), "MiB");
	bench_result(bench, "frozen_reserved_mib", "  and frozen", peak_mib(bench, trial, true),
		     "MiB");
	drop_graph(trial);
}

/* The kernels are long enough for all branches to overlap, unfrozen too. */
static void measure_branch_memory(struct bench *bench, struct trial *trial)
{
	size_t size = 32 * MIB;

	for (int i = 0; i < BRANCHES; i++)
		add_chain(trial, 10, size, spin, 500000);
	bench_section(bench, "branch_memory");
	bench_result(bench, "live_mib", "live buffers in eight branches at once",
		     2.0 * BRANCHES * (double)size / MIB, "MiB");
	bench_result(bench, "reserved_mib", "the most that was reserved",
		     peak_mib(bench, trial, false), "MiB");
	bench_result(bench, "frozen_reserved_mib", "  and frozen", peak_mib(bench, trial, true),
		     "MiB");
	drop_graph(trial);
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
	measure_chain(&bench, &trial);
	for (size_t tasks = 10000; tasks <= (bench.quick ? 10000 : 1000000); tasks *= 10)
		measure_size(&bench, &trial, tasks);
	measure_branches(&bench, &trial, 10);
	measure_branches(&bench, &trial, 50);
	measure_memory(&bench, &trial);
	measure_branch_memory(&bench, &trial);
	check(cumoor_stream_destroy(bench.dev, trial.stream));
	bench.size = bench.size ? bench.size : PRODUCT_LIMIT;
	measure_matmul(&bench);
	return bench_end(&bench);
}

const struct command bench_graph_command = {
	"graph",
	"task graphs: their cost, overlap, memory and eviction",
	"[OPTIONS]\n"
	"\n"
	"Time a chain of tasks against launches by hand, graphs of up to a million tasks,\n"
	"eight branches against one stream, and a cuBLAS matrix product of four times the\n"
	"device's limit. The chain and the branches also run frozen.\n"
	"\n"
	"  --size SIZE  the limit for the product, not 768M\n"
	"  --quick      stop at 10,000 tasks\n" BENCH_OPTIONS_HELP "\n"
	"Example: cumoor bench graph --quick --runs 3\n",
	run,
};
