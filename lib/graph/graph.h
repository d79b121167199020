/* SPDX-License-Identifier: MIT */
/*
 * A graph is flat arrays that refer to each other by index. Planning it calls no task and queues
 * nothing, and is kept from run to run:
 *
 *   chains.c          which tasks depend on which, and the linear chains that they form
 *   schedule.c        the order in which one thread queues them, given the memory that there is
 *   frozen/plan.c     to freeze it: each chain's stream, and what it waits for
 *   frozen/layout.c   and each temporary's address
 *
 * Issuing follows what was planned:
 *
 *   run.c             queuing the tasks, on streams and in memory that are found as it goes
 *   frozen/capture.c  recording them, once
 *   frozen/replay.c   launching what was recorded
 *
 * Nothing recurses, and every pass is linear or nearly so, or has a bound on its work.
 */
#ifndef CUMOOR_GRAPH_GRAPH_H
#define CUMOOR_GRAPH_GRAPH_H

#include "buffer/buffer.h"
#include "sys/containers/map.h"
#include "sys/process.h"
#include "sys/settings.h"

#define GRAPH_OPTIONS (CUMOOR_GRAPH_LRU + 1)
#define HOST_PLACE MAX_DEVICES

enum lifetime {
	KEPT,
	TEMPORARY, /* discarded at its last use */
	CONSUMED,  /* the graph drops its reference there, and so runs only once */
};

/* A buffer of the graph. */
struct item {
	struct cumoor_buffer *buffer;
	uint32_t rows; /* the item that goes with a sparse value, or NONE */
	enum lifetime lifetime;
};

/* A task's one access to an item, however often it names that. */
struct use {
	uint32_t item;
	enum cumoor_mode mode;
};

/* What its function gets for one access. */
struct argument {
	uint32_t use; /* among the task's */
	enum cumoor_mode mode;
};

struct task {
	cumoor_task_fn fn;
	void *data;
	struct cumoor_device *dev;
	size_t name; /* in the graph's names */
	uint32_t first_use, use_count;
	uint32_t first_argument, argument_count;
	bool file; /* its data is the graph's to free */
};

struct edge {
	uint32_t before, after;
};

struct edges {
	struct edge *items;
	size_t count, room;
};

/* The task that needs the most memory in one place. */
struct largest {
	uint64_t bytes;
	uint32_t task;
};

struct cumoor_graph {
	struct mutex lock;
	unsigned int options[GRAPH_OPTIONS];

	struct task *tasks;
	size_t task_count, task_room;
	struct item *items;
	size_t item_count, item_room;
	struct use *uses;
	size_t use_count, use_room;
	struct argument *arguments;
	size_t argument_count, argument_room;
	char *names;
	size_t name_bytes, name_room;
	struct edges edges;
	struct map by_serial; /* to items */

	bool consumes;	       /* an item is CONSUMED */
	size_t most_arguments; /* of one task */
	uint64_t devices;      /* a bit for each that has a task */
	struct largest largest[HOST_PLACE + 1];

	struct chains *chains;	   /* NULL until it runs, and after a change */
	struct schedule *schedule; /* likewise */
	struct frozen *frozen;	   /* NULL unless it is */
	struct profile *profile;   /* of the last run, if that was timed */
	struct fence_set ends;	   /* of the last run */
};

static inline const char *task_name(const struct cumoor_graph *graph, uint32_t task)
{
	return graph->names + graph->tasks[task].name;
}

/* It holds up the thread that runs the graph. */
static inline bool task_blocks(const struct task *task)
{
	return !task->dev || task->file;
}

#define task_for_each_use(use, graph, task)                               \
	for (const struct use *(use) = (graph)->uses + (task)->first_use; \
	     (use) < (graph)->uses + (task)->first_use + (task)->use_count; (use)++)

/* For a graph or a tape: -EDEADLK if this thread is inside one of its calls. */
static inline int lock_unless_in_task(struct mutex *lock)
{
	int err = process_check();

	if (!err && lock_is_mine(lock))
		return fail(-EDEADLK, "a task cannot make calls on its own graph or tape");
	if (err)
		return err;
	mutex_lock(lock);
	lock_set_holder(lock, thread_serial());
	return 0;
}

/* How each public call begins; it ends with graph_unlock(), which passes @err on. */
static inline int graph_lock(struct cumoor_graph *graph)
{
	return graph ? lock_unless_in_task(&graph->lock) : fail(-EINVAL, "the graph is NULL");
}

static inline int graph_unlock(struct cumoor_graph *graph, int err)
{
	mutex_unlock(&graph->lock);
	return err;
}

/* The same as graph_lock(), for a call that changes it. */
static inline int graph_lock_to_change(struct cumoor_graph *graph)
{
	int err = graph_lock(graph);

	if (err || !graph->frozen)
		return err;
	return graph_unlock(graph, fail(-EBUSY, "the graph is frozen: call cumoor_graph_thaw() "
						"before changing it"));
}

/* Have the graph drop its reference to @buffer, which a task names, at the last use. */
void graph_consume(struct cumoor_graph *graph, const struct cumoor_buffer *buffer);

#endif
