// SPDX-License-Identifier: MIT
/* Open the device that falls to this rank, under any launcher or none, and say where it is. */

#include <cumoor.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
	struct cumoor_rank_info rank;
	struct cumoor_device *dev;

	memset(&rank, 0, sizeof(rank));
	rank.struct_size = sizeof(rank);
	if (cumoor_rank_info(&rank) || cumoor_device_get(rank.device, &dev)) {
		fprintf(stderr, "%s\n", cumoor_error());
		return 1;
	}
	printf("rank %d of %d: device %d, node %d\n", rank.rank, rank.ranks, rank.device,
	       rank.node);
	return 0;
}
