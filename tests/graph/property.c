// SPDX-License-Identifier: MIT
/* Random graphs against running their tasks in order, which the test does on plain numbers. */

#include "rig/files.h"
#include "rig/graphs.h"
#include "rig/heap.h"

#define GRAPHS 12
#define TASKS 60
#define BUFFERS 24
#define KEPT 8 /* the first ones */
#define MOST 4

struct step {
	struct cumoor_device *dev;
	size_t count;
	unsigned int buffers[MOST];
	enum cumoor_mode modes[MOST];
	bool blank[MOST]; /* a temporary that must be zero */
	uint32_t expected[MOST], written;
	unsigned int delay_us;
	bool fails, ran;
};

static struct cumoor_device *devices[2];
static struct cumoor_buffer *buffers[BUFFERS];
static uint32_t values[BUFFERS], next_value;
static struct step program[TASKS];
static uint64_t seed;
static bool one_device;

static unsigned int draw(size_t below)
{
	return random_next(&seed) % below;
}

static int do_step(const struct cumoor_access *accesses, cumoor_stream s, void *data)
{
	struct step *step = data;

	step->ran = true;
	kernel_device = step->dev;
	if (step->dev && step->delay_us)
		delay(step->delay_us, s);
	for (size_t i = 0; i < step->count; i++)
		if (accesses[i].mode & CUMOOR_READ || step->blank[i])
			inspect_on(step->dev, accesses[i].ptr, info_of(accesses[i].buffer).size,
				   step->expected[i], s);
	for (size_t i = 0; i < step->count; i++)
		if (accesses[i].mode & CUMOOR_WRITE)
			paint_on(step->dev, accesses[i].ptr, info_of(accesses[i].buffer).size,
				 step->written, s);
	return step->fails ? -EILSEQ : 0;
}

static void add_step(size_t id, bool *written)
{
	static const enum cumoor_mode modes[] = {
		CUMOOR_READ,  CUMOOR_READ,	 CUMOOR_READ,
		CUMOOR_WRITE, CUMOOR_READ_WRITE, CUMOOR_OVERWRITE
	};
	struct step *step = &program[id];
	struct cumoor_access accesses[MOST];
	struct cumoor_task task = {
		.struct_size = sizeof(task), "step", NULL, do_step, step, accesses, draw(MOST + 1)
	};

	task.dev = one_device ? dev : draw(10) ? devices[!draw(3)] : NULL;
	*step = (struct step){ task.dev, task.count, .delay_us = draw(3) ? 0 : draw(800) };
	for (size_t i = 0; i < task.count; i++) {
		/* Often one of the last task's, to make chains. */
		bool follows = id && i < step[-1].count && draw(2);

		step->buffers[i] = follows ? step[-1].buffers[i] : draw(BUFFERS);
		step->modes[i] = written[step->buffers[i]] ? modes[draw(6)] : CUMOOR_OVERWRITE;
		step->blank[i] = !written[step->buffers[i]] && !draw(3);
		if (step->blank[i])
			step->modes[i] = CUMOOR_WRITE;
		accesses[i] =
			(struct cumoor_access){ buffers[step->buffers[i]], step->modes[i], NULL };
	}
	for (size_t i = 0; i < task.count; i++)
		written[step->buffers[i]] = true;
	OK(cumoor_graph_add(graph, &task, NULL));
	if (id && !draw(8))
		OK(cumoor_graph_add_edge(graph, draw(id), id));
}

static void run_in_order(void)
{
	for (struct step *step = program; step < program + TASKS; step++) {
		step->written = ++next_value;
		step->ran = false;
		for (size_t i = 0; i < step->count; i++)
			step->expected[i] = step->blank[i] ? 0 : values[step->buffers[i]];
		for (size_t i = 0; i < step->count; i++)
			if (step->modes[i] & CUMOOR_WRITE)
				values[step->buffers[i]] = step->written;
	}
}

static void reset_kept(void)
{
	for (int i = 0; i < KEPT; i++)
		write_buffer(draw(2) ? devices[draw(2)] : NULL, buffers[i],
			     values[i] = ++next_value, NULL);
}

static void build(void)
{
	bool written[BUFFERS] = { 0 };

	graph_start();
	OK(cumoor_graph_set(graph, CUMOOR_GRAPH_STREAMS, 1 + draw(5)));
	OK(cumoor_graph_set(graph, CUMOOR_GRAPH_SKIP_BUSY, draw(2)));
	OK(cumoor_graph_set(graph, CUMOOR_GRAPH_TIMING, !draw(one_device ? 8 : 4)));
	OK(cumoor_graph_set(graph, CUMOOR_GRAPH_LRU, !draw(4)));
	for (int i = 0; i < BUFFERS; i++) {
		size_t size = sizeof(uint32_t) * (1 + draw(draw(4) ? 256 * KIB : KIB));

		buffers[i] = i < KEPT ? new_buffer(size) : temporary(size);
		written[i] = i < KEPT;
	}
	for (size_t id = 0; id < TASKS; id++)
		add_step(id, written);
	reset_kept();
}

/* Runs follow each other and the caller's own accesses with no wait; one of them fails. */
static void check_one_graph(cumoor_stream s)
{
	build();
	for (int run = 0; run < 4; run++) {
		struct step *failing = run == 1 ? &program[draw(TASKS)] : NULL;
		unsigned int which = draw(KEPT);

		run_in_order();
		if (failing) {
			failing->fails = true;
			FAILS(-EILSEQ, "task \"step\"", cumoor_graph_run(graph, dev, s));
			failing->fails = false;
			reset_kept();
			continue;
		}
		OK(cumoor_graph_run(graph, dev, draw(2) ? s : NULL));
		for (int i = 0; i < TASKS; i++)
			ck_assert(program[i].ran);
		read_buffer(dev, buffers[which], values[which], s);
	}
	for (int i = 0; i < KEPT; i++) {
		assert_buffer(buffers[i], values[i]);
		cumoor_buffer_unref(buffers[i]);
	}
}

/* What the tasks paint and expect is recorded, so each run starts from the same values. */
static void restore_kept(const uint32_t *initial, cumoor_stream s)
{
	for (int i = 0; i < KEPT; i++) {
		struct cumoor_device *where = draw(2) ? devices[draw(2)] : NULL;

		if (!draw(4))
			OK(cumoor_buffer_discard(buffers[i]));
		write_buffer(where, buffers[i], initial[i], where == dev && draw(2) ? s : NULL);
	}
}

/* Unfrozen, frozen and thawed, with no wait between the runs. */
static void check_one_frozen_graph(cumoor_stream s)
{
	uint32_t initial[KEPT];

	build();
	memcpy(initial, values, sizeof(initial));
	run_in_order();
	for (int run = 0; run < 6; run++) {
		struct cumoor_device *caller = draw(4) ? dev : draw(2) ? devices[1] : NULL;
		bool frozen = run >= 1 && run < 5;

		if (run == 1)
			OK(cumoor_graph_freeze(graph));
		if (run == 5)
			OK(cumoor_graph_thaw(graph));
		for (int i = 0; i < TASKS; i++)
			program[i].ran = false;
		restore_kept(initial, s);
		OK(cumoor_graph_run(graph, caller, caller == dev && draw(2) ? s : NULL));
		for (int i = 0; i < TASKS; i++)
			ck_assert(program[i].ran != frozen);
		for (int i = 0; i < KEPT; i++)
			read_buffer(draw(8) ? dev : NULL, buffers[i], values[i], s);
	}
	for (int i = 0; i < KEPT; i++)
		cumoor_buffer_unref(buffers[i]);
}

static void check_graphs(void (*check_one)(cumoor_stream s), int count, int turn, const char *limit)
{
	cumoor_stream s;

	seed = configure_seed(1 + turn);
	enter_scratch();
	capture_log();
	configure("CUMOOR_DEVICE_LIMIT", turn ? limit : "1G");
	configure("CUMOOR_PINNED_LIMIT", turn == 2 ? "12M" : "1G");
	configure("CUMOOR_PEER", turn == 3 ? "share" : "copy");
	configure("CUMOOR_SPILL_DIR", ".");
	devices[1] = start_two_devices();
	devices[0] = dev;
	s = new_stream(turn % 2);
	for (int i = 0; i < affordable(count); i++)
		check_one(s);
	cumoor_graph_destroy(graph);
	OK(cumoor_sync(dev, NULL));
	assert_intact(s);
	ck_assert(!stats().used_bytes && !pinned_stats().used_bytes);
}

TEST_LOOP(random_graphs_give_the_result_of_running_in_order, 4)
{
	check_graphs(check_one_graph, GRAPHS, _i, "10M");
}

TEST_LOOP(random_graphs_give_the_same_result_frozen, 4)
{
	one_device = true;
	check_graphs(check_one_frozen_graph, GRAPHS / 2, _i, "24M");
}
