/* SPDX-License-Identifier: MIT */
/*
 * A wheel's stand-in for libnuma, of which the library uses only three system calls. The wheel thus
 * neither needs libnuma installed nor carries code under the LGPL.
 */
#ifndef CUMOOR_WHEEL_NUMAIF_H
#define CUMOOR_WHEEL_NUMAIF_H

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline long mbind(void *start, unsigned long size, int mode, const unsigned long *nodes,
			 unsigned long bits, unsigned int flags)
{
	return syscall(SYS_mbind, start, size, (long)mode, nodes, bits, flags);
}

static inline long set_mempolicy(int mode, const unsigned long *nodes, unsigned long bits)
{
	return syscall(SYS_set_mempolicy, mode, nodes, bits);
}

static inline long get_mempolicy(int *mode, unsigned long *nodes, unsigned long bits, void *address,
				 unsigned long flags)
{
	return syscall(SYS_get_mempolicy, mode, nodes, bits, address, flags);
}

#endif
