/* SPDX-License-Identifier: MIT */
/* Files for tests, a fake /sys, and a kernel that refuses or fumbles things. */
#ifndef CUMOOR_RIG_FILES_H
#define CUMOOR_RIG_FILES_H

#include "rig/rig.h"

extern char scratch_root[256];

/* Make a folder of the test's own the current one. The calls below do so if need be. */
void enter_scratch(void);

/* Folders on the way are made. */
void write_file(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);
char *read_text(const char *path);

/* A file of @bytes, open for reading and writing. */
int open_data(const void *bytes, size_t size);

/* Drop it from the page cache, or skip the test if this file system cannot. */
void uncache(int fd);
size_t cached_bytes(int fd);

/* A safetensors file. In @header, ' stands for ". */
void write_safetensors(const char *path, const char *header, const void *data, size_t size);

/* Point CUMOOR_SYSROOT at "root": two nodes with memory, and a third without. */
void fake_machine(void);

/* Have the kernel answer this system call with @error from now on, as a container does. */
void refuse_system_call(long number, int error);

/* From now on, any system call of this thread but exit_group kills the process. */
void forbid_system_calls(void);

/* How pread() misbehaves. */
extern struct read_faults {
	atomic_bool stutter;	   /* every other call is EINTR, and the rest are short */
	atomic_bool refuse_direct; /* EINVAL on a descriptor with O_DIRECT */
	_Atomic off_t bad_offset;  /* EIO for a read that covers it, if not 0 */
	atomic_uint calls;
} read_faults;

#endif
