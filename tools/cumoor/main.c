// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>

#include "common/command.h"

int main(int argc, char **argv)
{
	static const struct command *const commands[] = {
		&load_command,	  &run_command,	   &ps_command,	     &top_command,    &trim_command,
		&suspend_command, &resume_command, &metrics_command, &budget_command, &info_command,
		&replay_command,  &report_command, &sample_command,  &bench_command,  NULL,
	};
	int status = 0;

	/* The variable is often still exported when its trace is read. Only loading is a job. */
	if (argc < 2 || strcmp(argv[1], load_command.name) != 0)
		check(cumoor_configure("CUMOOR_TRACE", ""));
	if (argc == 2 && !strcmp(argv[1], "--version"))
		printf("cumoor %s\n", cumoor_version());
	else
		status = dispatch("cumoor", commands, argc, argv);
	if (fflush(stdout) || ferror(stdout))
		die("cannot write the output: %s", strerror(errno));
	return status;
}
