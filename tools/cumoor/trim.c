// SPDX-License-Identifier: MIT
/* cumoor trim */

#include <limits.h>

#include "common/command.h"

static int run(int argc, char **argv)
{
	int status = 0;

	next_option(argc, argv, "", (const struct option[]){ { 0 } });
	if (optind == argc)
		usage_error("name a process");
	for (int i = optind; i < argc; i++)
		number_argument("PID", argv[i], 1, INT_MAX);
	for (int i = optind; i < argc; i++) {
		int pid = (int)number_argument("PID", argv[i], 1, INT_MAX);
		uint64_t bytes;

		if (cumoor_process_trim(pid, &bytes)) {
			complain("%s", cumoor_error());
			status = 1;
		} else {
			printf("process %d gave back %s\n", pid, SIZE(bytes));
		}
	}
	return status;
}

const struct command trim_command = {
	"trim",
	"make a process give back its idle device memory",
	"PID...\n"
	"\n"
	"Make each process give its idle device memory back to the driver. Live blocks\n"
	"stay, and so does memory that the program reserved on purpose. You may ask your\n"
	"own processes, and root may ask any.\n"
	"\n"
	"Example: cumoor trim 21946\n",
	run,
};
