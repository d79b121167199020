// SPDX-License-Identifier: MIT
#include "rig/graphs.h"

struct cumoor_graph *graph;

static struct painter *painters; /* so that none is taken for a leak */
static size_t added;

void graph_start(void)
{
	if (!dev)
		start();
	kernels_load();
	cumoor_graph_destroy(graph);
	OK(cumoor_graph_create(&graph));
	added = 0;
}

struct cumoor_buffer *temporary(size_t size)
{
	struct cumoor_buffer *buffer;

	OK(cumoor_graph_add_temporary(graph, size, &buffer));
	return buffer;
}

static int painter_run(const struct cumoor_access *accesses, cumoor_stream s, void *data)
{
	static atomic_uint turns;
	struct painter *painter = data;

	painter->calls++;
	painter->turn = ++turns;
	painter->stream = s;
	kernel_device = painter->dev;
	if (painter->stalls)
		painter->gate = gate_close(s);
	if (painter->delay_us && painter->dev)
		delay(painter->delay_us, s);
	for (const struct cumoor_access *a = accesses; a < accesses + painter->count; a++)
		if (a->mode & CUMOOR_READ)
			inspect_on(painter->dev, a->ptr, info_of(a->buffer).size, painter->reads,
				   s);
	for (const struct cumoor_access *a = accesses; a < accesses + painter->count; a++)
		if (a->mode & CUMOOR_WRITE)
			paint_on(painter->dev, a->ptr, info_of(a->buffer).size, painter->writes, s);
	kernel_device = NULL;
	return painter->result;
}

struct painter *add_painter(struct cumoor_device *where, uint32_t reads, uint32_t writes,
			    const struct cumoor_access *accesses, size_t count)
{
	struct painter *painter = malloc(sizeof(*painter));
	char name[32];
	struct cumoor_task task = {
		sizeof(task), name, where, painter_run, painter, accesses, count
	};

	*painter =
		(struct painter){ reads, writes, .count = count, .dev = where, .next = painters };
	painters = painter;
	snprintf(name, sizeof(name), "painter %zu", added++);
	OK(cumoor_graph_add(graph, &task, &painter->id));
	return painter;
}

int take_halves(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	size_t half = info_of(a[2].buffer).size / 2;
	int err = cumoor_copy(dev, a[2].ptr, a[0].ptr, half, s);

	return err ?: cumoor_copy(dev, (char *)a[2].ptr + half, (char *)a[1].ptr + half, half, s);
}

void run_graph(void)
{
	OK(cumoor_graph_run(graph, dev, NULL));
	assert_intact(NULL);
}
