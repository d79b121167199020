/* SPDX-License-Identifier: MIT */
/* Graphs whose tasks paint and inspect their buffers. */
#ifndef CUMOOR_RIG_GRAPHS_H
#define CUMOOR_RIG_GRAPHS_H

#include "rig/buffers.h"

#define R(buffer)                         \
	{                                 \
		buffer, CUMOOR_READ, NULL \
	}
#define W(buffer)                              \
	{                                      \
		buffer, CUMOOR_OVERWRITE, NULL \
	}
#define RW(buffer)                              \
	{                                       \
		buffer, CUMOOR_READ_WRITE, NULL \
	}

/* A task expects `reads` in all that it reads, and then leaves `writes` in all that it writes. */
struct painter {
	uint32_t reads, writes;
	unsigned int delay_us;
	bool stalls; /* at a gate */
	int result;

	size_t id, count;
	struct cumoor_device *dev;
	unsigned int calls, turn; /* of its last call: from 1, among all painters */
	cumoor_stream stream;
	struct gate *gate;
	struct painter *next;
};

/* After graph_start(). */
extern struct cumoor_graph *graph;

/* Start the library if need be, and make a new graph. */
void graph_start(void);

struct cumoor_buffer *temporary(size_t size);

/* Add a task called "painter N". The painter lives as long as the test. */
#define ADD(where, reads, writes, ...)                                             \
	add_painter(where, reads, writes, (struct cumoor_access[]){ __VA_ARGS__ }, \
		    ARRAY_SIZE(((struct cumoor_access[]){ __VA_ARGS__ })))
struct painter *add_painter(struct cumoor_device *where, uint32_t reads, uint32_t writes,
			    const struct cumoor_access *accesses, size_t count);

/* A task: its third buffer gets the first one's lower half, and the second one's upper half. */
int take_halves(const struct cumoor_access *a, cumoor_stream s, void *data);

/* Run the graph on the legacy stream, wait for it, and fail if there is damage. */
void run_graph(void);

#endif
