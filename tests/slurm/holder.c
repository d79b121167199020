// SPDX-License-Identifier: MIT
/* Usage: holder SIZE. Take that much pinned and device memory, and hold it until input ends. */

#include <cumoor.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct cumoor_rank_info rank = { .struct_size = sizeof(rank) };
	struct cumoor_device *dev;
	void *pinned, *block;
	uint64_t size;

	if (cumoor_size_parse(argc == 2 ? argv[1] : "", &size) || cumoor_rank_info(&rank) ||
	    cumoor_device_get(rank.device, &dev) || cumoor_alloc(dev, size, NULL, &block) ||
	    cumoor_pinned_alloc(rank.node, size, &pinned)) {
		puts(cumoor_error());
		return 1;
	}
	puts("holding");
	fflush(stdout);
	while (getchar() != EOF)
		;
	return 0;
}
