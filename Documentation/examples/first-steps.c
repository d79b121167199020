// SPDX-License-Identifier: MIT
/* The five calls to start with: put the head of a file on the GPU, and fetch it back. */

#include <cumoor.h>
#include <fcntl.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct cumoor_device *dev;
	unsigned char head[16];
	void *block;
	int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;

	if (fd < 0) {
		fprintf(stderr, "name a file that can be read\n");
		return 2;
	}
	if (cumoor_device_get(0, &dev) || cumoor_alloc(dev, sizeof(head), NULL, &block) ||
	    cumoor_read(dev, block, sizeof(head), fd, 0, NULL) ||
	    cumoor_copy(dev, head, block, sizeof(head), NULL) || cumoor_free(dev, block, NULL)) {
		fprintf(stderr, "%s\n", cumoor_error());
		return 1;
	}
	for (size_t i = 0; i < sizeof(head); i++)
		printf("%02x%c", head[i], i + 1 < sizeof(head) ? ' ' : '\n');
	return 0;
}
