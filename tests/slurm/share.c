// SPDX-License-Identifier: MIT
/* Usage: share ALLOCATED PRESENT. What the plug-in makes of a job's and a node's resources. */

#include <stdio.h>

#include "../../tools/slurm/gres.h"

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	printf("%g\n", gres_share(argv[1], argv[2]));
	return 0;
}
