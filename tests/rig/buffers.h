/* SPDX-License-Identifier: MIT */
/* Painting and inspecting buffers. A NULL device is the host. */
#ifndef CUMOOR_RIG_BUFFERS_H
#define CUMOOR_RIG_BUFFERS_H

#include "rig/kernel.h"

struct cumoor_buffer *new_buffer(size_t size);

void *acquire(struct cumoor_device *where, struct cumoor_buffer *buffer, enum cumoor_mode mode,
	      cumoor_stream s);
void let_go(struct cumoor_device *where, struct cumoor_buffer *buffer, enum cumoor_mode mode,
	    cumoor_stream s);

/* paint() and inspect() on any device or on the host. */
void paint_on(struct cumoor_device *where, void *ptr, size_t size, uint32_t value, cumoor_stream s);
void inspect_on(struct cumoor_device *where, const void *ptr, size_t size, uint32_t value,
		cumoor_stream s);

/* Acquire, do that to all of it, and release. */
void write_buffer(struct cumoor_device *where, struct cumoor_buffer *buffer, uint32_t value,
		  cumoor_stream s);
void read_buffer(struct cumoor_device *where, struct cumoor_buffer *buffer, uint32_t value,
		 cumoor_stream s);

/* Read it on the host, and fail if there is damage there or anywhere. */
void assert_buffer(struct cumoor_buffer *buffer, uint32_t value);

struct cumoor_buffer_info info_of(struct cumoor_buffer *buffer);

/* Bytes that have gone this way. */
uint64_t moved(struct cumoor_device *where, enum cumoor_direction direction);

/* Whether @s gets through its work within a tenth of a second. */
bool drains(struct cumoor_device *where, cumoor_stream s);

#endif
