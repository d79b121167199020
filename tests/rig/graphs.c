// SPDX-License-Identifier: MIT
#include "rig/graphs.h"

struct cumoor_graph *graph;

static struct kept {
	struct chore chore;
	struct kept *next;
} * chores;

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

static int do_chore(const struct cumoor_access *accesses, cumoor_stream s, void *data)
{
	static atomic_uint order;
	struct chore *chore = data;

	chore->calls++;
	chore->order = ++order;
	chore->stream = s;
	kernel_device = chore->dev;
	if (chore->stalls)
		chore->gate = gate_close(s);
	if (chore->delay_us && chore->dev)
		delay(chore->delay_us, s);
	for (const struct cumoor_access *a = accesses; a < accesses + chore->count; a++)
		if (a->mode & CUMOOR_READ)
			inspect_on(chore->dev, a->ptr, info_of(a->buffer).size, chore->reads, s);
	for (const struct cumoor_access *a = accesses; a < accesses + chore->count; a++)
		if (a->mode & CUMOOR_WRITE)
			paint_on(chore->dev, a->ptr, info_of(a->buffer).size, chore->writes, s);
	kernel_device = NULL;
	return chore->result;
}

struct chore *add_chore(struct cumoor_device *where, uint32_t reads, uint32_t writes,
			const struct cumoor_access *accesses, size_t count)
{
	struct kept *kept = malloc(sizeof(*kept));
	char name[32];

	*kept = (struct kept){ { .reads = reads, .writes = writes, .count = count, .dev = where },
			       chores };
	chores = kept;
	snprintf(name, sizeof(name), "chore %zu", added++);
	OK(cumoor_graph_add(graph,
			    &(struct cumoor_task){ .struct_size = sizeof(struct cumoor_task),
						   name,
						   where,
						   do_chore,
						   &kept->chore,
						   accesses,
						   count },
			    &kept->chore.id));
	return &kept->chore;
}

void run_graph(void)
{
	OK(cumoor_graph_run(graph, dev, NULL));
	assert_intact(NULL);
}
