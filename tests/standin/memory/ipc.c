// SPDX-License-Identifier: MIT
/* Classic IPC, which only plain allocations have. A handle names the exporter's file in /proc. */

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

struct exported {
	pid_t pid;
	int fd, card;
	ino_t inode; /* the descriptor's number comes back after a free, but this does not */
};

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_ino;
}

/* An address inside an allocation gives the handle of the whole. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr ptr)
{
	struct exported exported = { 0 };
	const struct range *range;

	ENTER_CONTEXT();
	range = range_find(ptr);
	REQUIRE(handle && range && range->kind == PLAIN);
	exported.pid = getpid();
	exported.fd = range->backing->fd;
	exported.card = range->card;
	exported.inode = inode_of(exported.fd);
	memcpy(memset(handle, 0, sizeof(*handle)), &exported, sizeof(exported));
	return CUDA_SUCCESS;
}

static CUresult import(CUcontext ctx, const struct exported *exported, CUdeviceptr *ptr)
{
	struct range range = { .kind = IMPORTED, .card = exported->card, .ctx = ctx, .opens = 1 };
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", exported->pid, exported->fd);
	fd = open(path, O_RDWR | O_CLOEXEC);
	REQUIRE(fd >= 0);
	if (inode_of(fd) != exported->inode) {
		close(fd);
		return CUDA_ERROR_INVALID_VALUE;
	}
	range.size = lseek(fd, 0, SEEK_END);
	TRY(backing_new(fd, range.size, range.card, 0, &range.backing));
	*ptr = range_add(range)->base;
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *ptr, CUipcMemHandle handle, unsigned int flags)
{
	struct exported exported;

	ENTER_CONTEXT();
	memcpy(&exported, &handle, sizeof(exported));
	REQUIRE(ptr && exported.pid > 0 && !card_check(exported.card));
	if (exported.pid == getpid())
		return CUDA_ERROR_INVALID_CONTEXT;
	for (struct range *range = ranges; range; range = range->next) {
		if (range->kind == IMPORTED && range->ctx == ctx &&
		    inode_of(range->backing->fd) == exported.inode) {
			range->opens++;
			*ptr = range->base;
			return CUDA_SUCCESS;
		}
	}
	return import(ctx, &exported, ptr);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr ptr)
{
	struct range *range;

	ENTER_CONTEXT();
	queues_wait(ctx);
	range = range_find(ptr);
	REQUIRE(range && range->kind == IMPORTED && range->base == ptr);
	if (!--range->opens)
		range_remove(range);
	return CUDA_SUCCESS;
}
