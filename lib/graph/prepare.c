// SPDX-License-Identifier: MIT
#include "graph/prepare.h"

#include "buffer/evict_queue.h"
#include "graph/chains.h"
#include "graph/schedule.h"
#include "sys/size.h"

static int check_input(const struct cumoor_graph *graph, struct input input)
{
	struct cumoor_buffer *buffer = graph->items[input.item].buffer;
	bool written;

	buffer_lock(buffer);
	written = contents_beside(buffer, NULL);
	buffer_unlock(buffer);
	return written ? 0 : fail_never_written(graph, input.task, input.item);
}

int graph_check_inputs(const struct cumoor_graph *graph)
{
	int err = 0;

	for (size_t i = 0; !err && i < graph->chains->input_count; i++)
		err = check_input(graph, graph->chains->inputs[i]);
	return err;
}

/*
 * Idle buffers make room, whether they are the graph's or not; other blocks do not. The card may
 * have less than the limit, but the driver is not asked for a run that fits in what is reserved.
 */
static uint64_t room_on(struct cumoor_device *dev, const struct cumoor_stats *stats,
			const struct schedule *last)
{
	uint64_t taken = excess(stats->used_bytes, evict_queue_bytes(dev)),
		 most = stats->limit_bytes;
	bool fits = last && !last->narrowed && last->peak <= last->budget &&
		    taken + last->peak <= stats->reserved_bytes;
	uint64_t available;

	if (dev && !fits && !dev->ops->available(dev->ctx, &available))
		most = min_u64(most, stats->reserved_bytes + available);
	return excess(most, taken);
}

int device_room(struct cumoor_device *dev, uint64_t *room)
{
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };
	int err = cumoor_stats_get(dev, &stats);

	*room = err ? 0 : room_on(dev, &stats, NULL);
	return err;
}

static int check_place(const struct cumoor_graph *graph, struct cumoor_device *dev, uint64_t *room)
{
	const struct largest *largest = &graph->largest[dev ? dev->index : HOST_PLACE];
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };
	bool shares = dev && settings.peer == PEER_SHARE && device_count() > 1;
	int err = cumoor_stats_get(dev, &stats);

	if (err)
		return err;
	*room = room_on(dev, &stats, graph->schedule);
	if (shares || excess(largest->bytes, dev ? settings.overflow : 0) <= stats.limit_bytes)
		return 0;
	if (!dev)
		return fail(-ENOMEM, "task \"%s\" needs %s at once, but the pinned limit is %s",
			    task_name(graph, largest->task), SIZE(largest->bytes),
			    SIZE(stats.limit_bytes));
	return fail(-ENOMEM, "task \"%s\" needs %s at once, but the limit of device %d is %s",
		    task_name(graph, largest->task), SIZE(largest->bytes), dev->index,
		    SIZE(stats.limit_bytes));
}

int graph_prepare(struct cumoor_graph *graph, uint64_t *budget)
{
	unsigned int devices = __builtin_popcountll(graph->devices);
	int err = graph->chains ? 0 : chains_find(graph);
	uint64_t room = 0;

	if (!err)
		err = graph_check_inputs(graph);
	if (!err && graph->largest[HOST_PLACE].bytes)
		err = check_place(graph, NULL, &room);
	/* The schedule has one memory, so it goes by the device with the least. */
	*budget = devices ? UINT64_MAX : room;
	for (uint64_t left = graph->devices; left && !err; left &= left - 1) {
		err = check_place(graph, device_if_open(__builtin_ctzll(left)), &room);
		*budget = min_u64(*budget, room);
	}
	if (err)
		return err;
	return schedule_update(graph, graph->options[CUMOOR_GRAPH_STREAMS] * max_u64(devices, 1),
			       *budget);
}
