/* SPDX-License-Identifier: MIT */
/* Work on a stream: real kernels on cuda, and host functions on host. */
#ifndef CUMOOR_RIG_KERNEL_H
#define CUMOOR_RIG_KERNEL_H

#include "rig/rig.h"

/* Whose streams this thread queues work on, if not device 0's. */
extern _Thread_local struct cumoor_device *kernel_device;

/* Load the kernels. Do it before a gate closes or a capture begins: it may wait for the device. */
void kernels_load(void);

/* Write @value into every 256th byte's word of a block, or count the words that differ from it. */
void paint(void *ptr, size_t size, uint32_t value, cumoor_stream s);
void inspect(const void *ptr, size_t size, uint32_t value, cumoor_stream s);

/* The same, here and now on host memory. */
void paint_here(void *ptr, size_t size, uint32_t value);
void inspect_here(const void *ptr, size_t size, uint32_t value);

/* Whether any inspect() that has run found a wrong word. */
bool damage_seen(void);

/* Wait for @s, and fail if there is damage. */
void assert_intact(cumoor_stream s);

void delay(unsigned int microseconds, cumoor_stream s);

/* Stall @s until the gate is opened. Opening fails the test if the gate had given up by then. */
struct gate *gate_close(cumoor_stream s);
void gate_open(struct gate *gate);

/* Skip the test if a gate has given up because only one kernel can run at a time. */
void gates_check(void);

/* Open it from another thread, once this one has had time to block. */
void gate_open_soon(struct gate *gate);

/* Whether gate_open() has been called. */
bool gate_is_open(const struct gate *gate);

/* A function of libcuda. */
void *driver_function(const char *name);

#endif
