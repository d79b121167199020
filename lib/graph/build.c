// SPDX-License-Identifier: MIT
/* Adding buffers, tasks and edges to a graph. A call that fails adds nothing. */

#include <string.h>

#include "buffer/access.h"
#include "buffer/move_stream.h"
#include "graph/chains.h"
#include "sys/containers/array.h"

struct file_range {
	struct cumoor_device *dev;
	int fd;
	uint64_t offset;
};

static void forget_schedule(struct cumoor_graph *graph)
{
	assert_held(&graph->lock);
	free(graph->schedule);
	chains_free(graph->chains);
	graph->schedule = NULL;
	graph->chains = NULL;
}

static int items_reserve(struct cumoor_graph *graph, size_t more)
{
	if (graph->item_count + more >= NONE)
		return fail(-E2BIG, "the graph has too many buffers");
	if (array_grow(&graph->items, &graph->item_room, graph->item_count + more))
		return -ENOMEM;
	return map_reserve(&graph->by_serial, more);
}

/* There is room. */
static uint32_t item_get(struct cumoor_graph *graph, struct cumoor_buffer *buffer)
{
	uint32_t item = map_get(&graph->by_serial, buffer->serial);

	if (item != NONE)
		return item;
	graph->items[graph->item_count] = (struct item){ cumoor_buffer_ref(buffer), NONE, KEPT };
	map_put(&graph->by_serial, buffer->serial, graph->item_count);
	return graph->item_count++;
}

void graph_consume(struct cumoor_graph *graph, const struct cumoor_buffer *buffer)
{
	assert_held(&graph->lock);
	graph->items[map_get(&graph->by_serial, buffer->serial)].lifetime = CONSUMED;
	graph->consumes = true;
}

static int temporary_add(struct cumoor_graph *graph, struct cumoor_buffer *rows, size_t size,
			 struct cumoor_buffer **buffer)
{
	struct item *item;
	int err = graph_lock_to_change(graph);

	if (err)
		return err;
	err = items_reserve(graph, 2);
	if (!err)
		err = cumoor_buffer_create(size, buffer);
	if (err)
		return graph_unlock(graph, err);
	item = &graph->items[item_get(graph, *buffer)];
	item->lifetime = TEMPORARY;
	item->rows = rows ? item_get(graph, rows) : NONE;
	cumoor_buffer_unref(*buffer);
	forget_schedule(graph);
	return graph_unlock(graph, 0);
}

int cumoor_graph_add_temporary(struct cumoor_graph *graph, size_t size,
			       struct cumoor_buffer **buffer)
{
	return temporary_add(graph, NULL, size, buffer);
}

int cumoor_graph_add_sparse(struct cumoor_graph *graph, struct cumoor_buffer *rows, size_t size,
			    struct cumoor_buffer **values)
{
	return rows ? temporary_add(graph, rows, size, values) : fail_null();
}

/* Follow each sparse value with its rows. Returns how many that makes. */
static size_t expand(const struct cumoor_graph *graph, const struct cumoor_task *task,
		     struct cumoor_access *expanded)
{
	size_t count = 0;

	for (size_t i = 0; i < task->count; i++) {
		struct cumoor_access access = task->accesses[i];
		uint32_t item =
			access.buffer ? map_get(&graph->by_serial, access.buffer->serial) : NONE;

		expanded[count++] = access;
		if (item == NONE || graph->items[item].rows == NONE)
			continue;
		access.buffer = graph->items[graph->items[item].rows].buffer;
		access.mode = access.mode == CUMOOR_OVERWRITE ? CUMOOR_WRITE : access.mode;
		expanded[count++] = access;
	}
	return count;
}

static int task_reserve(struct cumoor_graph *graph, size_t arguments, size_t name_bytes)
{
	if (graph->task_count + 1 >= NONE || graph->argument_count + arguments >= NONE)
		return fail(-E2BIG, "the graph has too many tasks");
	if (array_grow(&graph->tasks, &graph->task_room, graph->task_count) ||
	    array_grow(&graph->uses, &graph->use_room, graph->use_count + arguments) ||
	    array_grow(&graph->arguments, &graph->argument_room,
		       graph->argument_count + arguments) ||
	    array_grow(&graph->names, &graph->name_room, graph->name_bytes + name_bytes))
		return -ENOMEM;
	return items_reserve(graph, arguments);
}

static void note_needs(struct cumoor_graph *graph, const struct task *task)
{
	struct largest *largest = &graph->largest[task->dev ? task->dev->index : HOST_PLACE];
	uint64_t bytes = 0;

	task_for_each_use(use, graph, task)
		bytes += buffer_needs_on(graph->items[use->item].buffer, task->dev);
	if (bytes > largest->bytes)
		*largest = (struct largest){ bytes, task - graph->tasks };
	if (task->dev)
		graph->devices |= 1ULL << task->dev->index;
	graph->most_arguments = max_u64(graph->most_arguments, task->argument_count);
}

static int task_add(struct cumoor_graph *graph, const struct cumoor_task *given,
		    const struct file_range *file, struct cumoor_access *scratch)
{
	size_t count = expand(graph, given, scratch), name_bytes = strlen(given->name) + 1;
	struct cumoor_access *merged = scratch + count;
	long uses = accesses_merge(scratch, count, merged);
	int err = uses < 0 ? (int)uses : task_reserve(graph, count, name_bytes);
	void *data = given->data;
	struct task *task;

	if (!err && file) {
		data = malloc(sizeof(*file));
		if (data)
			memcpy(data, file, sizeof(*file));
		else
			err = fail_no_memory();
	}
	if (err)
		return fail_within(err, "task \"%s\"", given->name);
	task = &graph->tasks[graph->task_count++];
	*task = (struct task){
		.fn = given->fn,
		.data = data,
		.dev = given->dev,
		.name = graph->name_bytes,
		.first_use = graph->use_count,
		.use_count = uses,
		.first_argument = graph->argument_count,
		.argument_count = count,
		.file = file != NULL,
	};
	memcpy(graph->names + graph->name_bytes, given->name, name_bytes);
	graph->name_bytes += name_bytes;
	for (long i = 0; i < uses; i++)
		graph->uses[graph->use_count++] =
			(struct use){ item_get(graph, merged[i].buffer), merged[i].mode };
	for (size_t i = 0; i < count; i++)
		graph->arguments[graph->argument_count++] =
			(struct argument){ merged_find(merged, uses, scratch[i].buffer),
					   scratch[i].mode };
	note_needs(graph, task);
	forget_schedule(graph);
	return 0;
}

static int add(struct cumoor_graph *graph, const struct cumoor_task *task,
	       const struct file_range *file, size_t *id)
{
	autofree struct cumoor_access *scratch = NULL;
	int err;

	if (!task->name || !task->fn || (task->count && !task->accesses))
		return fail(-EINVAL,
			    "a task needs a name, a function, and the accesses that it counts");
	err = graph_lock_to_change(graph);
	if (err)
		return err;
	scratch = reallocarray(NULL, max_u64(task->count, 1), 4 * sizeof(*scratch));
	err = scratch ? task_add(graph, task, file, scratch) : fail_no_memory();
	if (!err && id)
		*id = graph->task_count - 1;
	return graph_unlock(graph, err);
}

int cumoor_graph_add(struct cumoor_graph *graph, const struct cumoor_task *given, size_t *id)
{
	struct cumoor_task task = { .struct_size = sizeof(task) };
	int err = struct_copy_in(&task, given);

	return err ? err : add(graph, &task, NULL, id);
}

static int move_file(const struct cumoor_access *access, cumoor_stream s, void *data)
{
	const struct file_range *range = data;
	struct cumoor_device *dev = range->dev;
	int err = dev ? 0 : idle_stream(&dev, &s);

	if (err)
		return err;
	if (access->mode == CUMOOR_READ)
		return cumoor_write(dev, access->ptr, access->buffer->size, range->fd,
				    range->offset, s);
	return cumoor_read(dev, access->ptr, access->buffer->size, range->fd, range->offset, s);
}

static int add_file(struct cumoor_graph *graph, const char *name, struct cumoor_access access,
		    struct file_range range, size_t *id)
{
	struct cumoor_task task = {
		.name = name, .dev = range.dev, .fn = move_file, .accesses = &access, .count = 1
	};

	if (!access.buffer)
		return fail(-EINVAL, "a file task needs a buffer");
	return add(graph, &task, &range, id);
}

int cumoor_graph_add_read(struct cumoor_graph *graph, const char *name, struct cumoor_device *dev,
			  struct cumoor_buffer *buffer, int fd, uint64_t offset, size_t *id)
{
	return add_file(graph, name, (struct cumoor_access){ buffer, CUMOOR_OVERWRITE, NULL },
			(struct file_range){ dev, fd, offset }, id);
}

int cumoor_graph_add_write(struct cumoor_graph *graph, const char *name, struct cumoor_device *dev,
			   struct cumoor_buffer *buffer, int fd, uint64_t offset, size_t *id)
{
	return add_file(graph, name, (struct cumoor_access){ buffer, CUMOOR_READ, NULL },
			(struct file_range){ dev, fd, offset }, id);
}

int cumoor_graph_add_edge(struct cumoor_graph *graph, size_t before, size_t after)
{
	int err = graph_lock_to_change(graph);

	if (err)
		return err;
	if (max_u64(before, after) >= graph->task_count)
		err = fail(-EINVAL, "there is no task %zu: the graph has %zu",
			   (size_t)max_u64(before, after), graph->task_count);
	else
		err = edges_add(&graph->edges, before, after);
	if (!err)
		forget_schedule(graph);
	return graph_unlock(graph, err);
}
