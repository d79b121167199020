/* SPDX-License-Identifier: MIT */
/* Blocks of device 0 whose every byte is known. */
#ifndef CUMOOR_TESTS_SUSPEND_FILLED_H
#define CUMOOR_TESTS_SUSPEND_FILLED_H

#include "rig/rig.h"

#define PAGE (2 * MIB) /* under the limits that these tests set */

struct filled {
	void *ptr;
	size_t size;
	const unsigned char *bytes;
};

/* Each has other bytes. */
struct filled filled_new(const char *tag, size_t size);

void assert_whole(struct filled block);
void assert_suspended(struct filled block);

#endif
