// SPDX-License-Identifier: MIT
/* Preloaded, this kills the process just before its kill_at-th step that changes a file system. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define STEP_THEN(name, ...) (step(), ((typeof(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__))

_Atomic int kill_at;

void step(void)
{
	if (kill_at > 0 && !--kill_at)
		raise(SIGKILL);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t size)
{
	return STEP_THEN(fallocate64, fd, mode, offset, size);
}

int fsync(int fd)
{
	return STEP_THEN(fsync, fd);
}

int link(const char *from, const char *to)
{
	return STEP_THEN(link, from, to);
}

int rename(const char *from, const char *to)
{
	return STEP_THEN(rename, from, to);
}

int unlink(const char *path)
{
	return STEP_THEN(unlink, path);
}
