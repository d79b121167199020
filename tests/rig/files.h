/* SPDX-License-Identifier: MIT */
/* Files for tests, a fake /sys, and a kernel that refuses or fumbles things. */
#ifndef CUMOOR_RIG_FILES_H
#define CUMOOR_RIG_FILES_H

#include "rig/rig.h"
#include "rig/spied.h"

extern char scratch_root[256], memory_root[256];

/* Make a folder of the test's own the current one. The calls below do so if need be. */
void enter_scratch(void);

/* Before those: have that folder in /dev/shm, where syncing a file takes no time. */
void enter_scratch_in_memory(void);

/* Before those too. */
void skip_unless_scratch_is_a_disk(void);

/* qemu-user takes any advice, even one that does not exist, and follows next to none. */
void skip_unless_madvise_works(void);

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

/* The same machine, with only this much of its memory available. */
void fake_available_memory(size_t bytes);

/* Have the kernel answer this system call with @error from now on, as a container does. */
void refuse_system_call(long number, int error);

/* Halt this thread and its later ones at this system call. Returns a seccomp listener. */
int halt_system_call(long number);

/* From now on, any system call of this thread but exit_group kills the process. */
void forbid_system_calls(void);

/* How pread() and pwrite() misbehave. */
extern struct io_faults {
	atomic_bool stutter;	   /* every other call is EINTR, and the rest are short */
	atomic_bool refuse_direct; /* EINVAL on a descriptor with O_DIRECT */
	_Atomic off_t bad_offset;  /* EIO for a call that covers it, if not 0 */
	atomic_uint calls;
	const char *_Atomic buffer; /* of the last call */
} read_faults, write_faults;

/* A step changes a file or a folder, or makes that durable. An error of 0 stands for SIGKILL. */
extern struct spied steps;

/* A letter for each of steps.calls: w(rite), f(sync), r(ename), u(nlink), o(ther). */
extern char step_log[4096];

/* Steps, and all else that opens, examines or reads a file. They fail with EIO. */
extern struct spied file_calls;

/* If set, this is called as open() or fopen() begins. */
extern void (*before_open)(const char *path);

/* The file must hold @expected and no more. */
void assert_file_is(int fd, const void *expected, size_t size);

#endif
