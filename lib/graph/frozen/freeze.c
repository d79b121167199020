// SPDX-License-Identifier: MIT
/* Freezing and thawing: what is refused, and finding a plan whose memory can be had. */

#include "buffer/copy.h"
#include "buffer/fix.h"
#include "graph/chains.h"
#include "graph/frozen/frozen.h"
#include "graph/prepare.h"
#include "sys/size.h"

struct freezer {
	const struct cumoor_graph *graph;
	struct frozen *frozen;
	struct stream stream;
	struct addresses addresses;
};

static int check_task(const struct cumoor_graph *graph, uint32_t id)
{
	const struct task *task = &graph->tasks[id], *first = graph->tasks;

	if (task_blocks(task))
		return fail(-ENOTSUP,
			    "task \"%s\" is a %s task, and only device tasks can be frozen",
			    task_name(graph, id), task->file ? "file" : "host");
	if (task->dev != first->dev)
		return fail(
			-ENOTSUP,
			"task \"%s\" is on device %d and \"%s\" on device %d, but a frozen graph "
			"has one device",
			task_name(graph, id), task->dev->index, task_name(graph, 0),
			first->dev->index);
	return 0;
}

static int check_tasks(const struct cumoor_graph *graph)
{
	const struct cumoor_platform *ops;
	int err = graph->task_count ? 0 : fail(-EINVAL, "the graph has no task to freeze");

	for (uint32_t id = 0; id < graph->task_count && !err; id++)
		err = check_task(graph, id);
	if (err)
		return err;
	ops = graph->tasks->dev->ops;
	if (!ops->graph_begin || !ops->graph_end || !ops->graph_launch || !ops->graph_destroy)
		return fail(-ENOTSUP, "the %s platform cannot record graphs", ops->name);
	return 0;
}

static int fix(struct freezer *freezer, struct cumoor_buffer *buffer, enum cumoor_mode mode,
	       void **ptr)
{
	struct frozen *frozen = freezer->frozen;
	struct acquire *acquire = &frozen->acquires[frozen->count];
	int err = buffer_fix(buffer, &freezer->stream, ptr);

	if (err)
		return err;
	acquire->buffer = buffer;
	acquire->mode = mode;
	acquire->ptr = *ptr;
	frozen->taken[frozen->count++] = acquire;
	return 0;
}

/* A buffer's first use says whether a replay needs its contents. Later ones may add a write. */
static int fix_kept_of(struct freezer *freezer, uint32_t task, uint32_t *acquire_of)
{
	const struct cumoor_graph *graph = freezer->graph;
	struct frozen *frozen = freezer->frozen;
	int err = 0;

	task_for_each_use(use, graph, &graph->tasks[task]) {
		const struct item *item = &graph->items[use->item];

		if (item->lifetime == TEMPORARY)
			continue;
		if (acquire_of[use->item] != NONE) {
			frozen->acquires[acquire_of[use->item]].mode |= use->mode & CUMOOR_WRITE;
			continue;
		}
		acquire_of[use->item] = frozen->count;
		err = fix(freezer, item->buffer, use->mode, &freezer->addresses.kept[use->item]);
		if (err)
			return fail_within(
				err, "task \"%s\": its buffer of %s cannot stay on the device",
				task_name(graph, task), SIZE(item->buffer->size));
	}
	return 0;
}

static int fix_kept(struct freezer *freezer)
{
	autofree uint32_t *acquire_of = indexes_new(freezer->graph->item_count);
	int err = acquire_of ? 0 : -ENOMEM;

	for (uint32_t task = 0; task < freezer->graph->task_count && !err; task++)
		err = fix_kept_of(freezer, task, acquire_of);
	return err;
}

static int fix_temporaries(struct freezer *freezer)
{
	const struct layout *layout = freezer->addresses.layout;
	struct cumoor_buffer *all = NULL;
	int err = layout->size ? cumoor_buffer_create(layout->size, &all) : 0;

	if (all)
		err = fix(freezer, all, CUMOOR_OVERWRITE, &freezer->addresses.temporaries);
	if (!err) {
		freezer->frozen->temporaries = all;
		return 0;
	}
	cumoor_buffer_unref(all);
	return fail_within(err, "task \"%s\": the temporaries need %s by then",
			   task_name(freezer->graph, layout->fullest), SIZE(layout->size));
}

/* Take a new plan in place of the one there, if it needs less memory. @taken says whether. */
static int consider(struct freezer *freezer, unsigned int width, enum preference preference,
		    bool *taken)
{
	struct layout *layout = NULL, **best = &freezer->addresses.layout;
	struct plan *plan = NULL;
	int err = plan_new(freezer->graph, width, preference, &plan)
			  ?: layout_new(freezer->graph, plan, &layout);

	*taken = !err && (!*best || layout->size < (*best)->size);
	plan_free(*taken ? freezer->frozen->plan : plan);
	free(*taken ? *best : layout);
	if (*taken) {
		freezer->frozen->plan = plan;
		*best = layout;
	}
	return err;
}

/* On as many streams as there is room for; on one, also in the other orders that a run tries. */
static int plan_to_fit(struct freezer *freezer)
{
	static const enum preference preferences[] = { FIRST_ADDED, AS_ADDED, LAST_READY };
	unsigned int width =
		freezer->frozen->watched ? 1 : freezer->graph->options[CUMOOR_GRAPH_STREAMS];
	uint64_t room;
	int err = device_room(freezer->frozen->dev, &room);

	for (size_t order = 0; !err && order < ARRAY_SIZE(preferences);) {
		bool taken;

		err = consider(freezer, width, preferences[order], &taken);
		if (taken && freezer->addresses.layout->size <= room) {
			err = fix_temporaries(freezer);
			if (!is_no_room(err))
				return err;
			err = 0;
		}
		if (width > 1)
			width--;
		else
			order++;
	}
	/* There may be room yet, from the program or in host memory. If not, this says why. */
	return err ? err : fix_temporaries(freezer);
}

static int by_serial(const void *left, const void *right)
{
	const struct acquire *a = *(struct acquire *const *)left;
	const struct acquire *b = *(struct acquire *const *)right;

	return compare_u64(a->buffer->serial, b->buffer->serial);
}

static int frozen_fill(const struct cumoor_graph *graph, struct frozen *frozen)
{
	struct freezer freezer = { .graph = graph, .frozen = frozen };
	int err = stream_open(&freezer.stream, frozen->dev, frozen->stream);

	frozen->acquires = calloc(graph->item_count + 1, sizeof(*frozen->acquires));
	frozen->taken = calloc(graph->item_count + 1, sizeof(struct acquire *));
	freezer.addresses.kept = calloc(graph->item_count + 1, sizeof(void *));
	if (!err && (!frozen->acquires || !frozen->taken || !freezer.addresses.kept))
		err = fail_no_memory();
	if (!err)
		err = fix_kept(&freezer) ?: plan_to_fit(&freezer);
	stream_close(&freezer.stream);
	if (!err) {
		qsort(frozen->taken, frozen->count, sizeof(struct acquire *), by_serial);
		err = frozen_capture(graph, frozen, &freezer.addresses);
	}
	free(freezer.addresses.kept);
	free(freezer.addresses.layout);
	return err;
}

static int freeze(struct cumoor_graph *graph)
{
	const unsigned int *options = graph->options;
	struct frozen *frozen;
	int err = check_tasks(graph);

	if (!err && !graph->chains)
		err = chains_find(graph);
	if (err)
		return err;
	frozen = calloc(1, sizeof(*frozen));
	if (!frozen)
		return fail_no_memory();
	frozen->dev = graph->tasks->dev;
	frozen->watched = options[CUMOOR_GRAPH_DEBUG] || options[CUMOOR_GRAPH_NVTX] ||
			  options[CUMOOR_GRAPH_TIMING];
	err = cumoor_stream_create(frozen->dev, &frozen->stream) ?: frozen_fill(graph, frozen);
	if (err)
		frozen_free(frozen, &(struct fence_set){ 0 });
	else
		graph->frozen = frozen;
	return err;
}

/* A fence over the device is the slower way, but needs no call that could fail. */
static void pool_free(const struct frozen *frozen, const struct fence_set *ends)
{
	if (!frozen->pool)
		return;
	if (fence_set_wait_on(ends, frozen->dev, frozen->stream) ||
	    cumoor_pool_destroy(frozen->pool, frozen->stream))
		cumoor_pool_destroy(frozen->pool, CUMOOR_STREAM_ALL);
}

void frozen_free(struct frozen *frozen, const struct fence_set *ends)
{
	struct error_text before;

	if (!frozen)
		return;
	error_save(&before);
	for (size_t i = 0; i < frozen->recording_count; i++)
		device_undo(frozen->dev, graph_destroy, frozen->recordings[i]);
	for (size_t i = 0; i < frozen->count; i++)
		buffer_unfix(frozen->acquires[i].buffer, frozen->dev);
	cumoor_buffer_unref(frozen->temporaries);
	pool_free(frozen, ends);
	if (frozen->stream)
		device_undo(frozen->dev, stream_destroy, frozen->stream);
	plan_free(frozen->plan);
	free(frozen->recordings);
	free(frozen->acquires);
	free(frozen->taken);
	free(frozen);
	error_restore(&before);
}

static void thaw(struct cumoor_graph *graph)
{
	assert_held(&graph->lock);
	frozen_free(graph->frozen, &graph->ends);
	graph->frozen = NULL;
}

int cumoor_graph_freeze(struct cumoor_graph *graph)
{
	int err = graph_lock(graph);

	if (err)
		return err;
	thaw(graph);
	return graph_unlock(graph, freeze(graph));
}

int cumoor_graph_thaw(struct cumoor_graph *graph)
{
	int err = graph_lock(graph);

	if (err)
		return err;
	thaw(graph);
	return graph_unlock(graph, 0);
}
