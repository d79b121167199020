// SPDX-License-Identifier: MIT
#include "suspend/filled.h"

#define SHIFTS KIB

struct filled filled_new(const char *tag, size_t size)
{
	static const unsigned char *bytes;
	static size_t made, largest;
	struct filled block = { .size = size };

	if (size > largest) {
		bytes = random_bytes(size + SHIFTS, size);
		largest = size;
	}
	block.bytes = bytes + made++ % SHIFTS;
	OK(cumoor_tag_set(tag));
	block.ptr = alloc(size, NULL);
	OK(cumoor_tag_set(NULL));
	OK(cumoor_copy(dev, block.ptr, block.bytes, size, NULL));
	return block;
}

void assert_whole(struct filled block)
{
	assert_holds(block.ptr, block.bytes, block.size, NULL);
}

void assert_suspended(struct filled block)
{
	FAILS(-EBUSY, "is suspended", cumoor_copy(dev, &(char){ 0 }, block.ptr, 1, NULL));
}
