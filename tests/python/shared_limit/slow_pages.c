// SPDX-License-Identifier: MIT
/* Preloaded, this has the host platform's pages take a while to make and release, as a card's do.
 */

#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

int ftruncate64(int fd, off64_t length)
{
	usleep(1000);
	return (int)syscall(SYS_ftruncate, fd, length);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t length)
{
	usleep(2000);
	return (int)syscall(SYS_fallocate, fd, mode, offset, length);
}
