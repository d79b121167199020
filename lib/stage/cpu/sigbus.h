/* SPDX-License-Identifier: MIT */
/*
 * Reading a mapped file without dying of it. Where pread() would return an error, because the file
 * was cut short or the disk failed, a mapping raises SIGBUS.
 */
#ifndef CUMOOR_STAGE_CPU_SIGBUS_H
#define CUMOOR_STAGE_CPU_SIGBUS_H

#include "sys/util.h"

/*
 * Call @fn, and abandon it if it faults in the @size bytes at @start. So it may take no lock and
 * allocate nothing. False if it was abandoned, or not called because that would not be safe. The
 * thread must not block SIGBUS.
 */
bool sigbus_guard(const void *start, size_t size, void (*fn)(void *data), void *data);

#endif
