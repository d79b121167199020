// SPDX-License-Identifier: MIT
/*
 * A stand-in for slurmstepd. It takes a plug-in through a task's privileged callbacks in whichever
 * cgroup the test has put it, including those that the real one would never choose.
 *
 * Usage: stepd PLUGIN JOB [--OPTION=VALUE | ARGUMENT]...
 */

#include <dlfcn.h>
#include <slurm/spank.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST 16

static struct spank_option options[MOST];
static int option_count;
static uint32_t job;

spank_err_t spank_option_register(spank_t spank, struct spank_option *option)
{
	if (option_count == MOST)
		return ESPANK_NOSPACE;
	options[option_count++] = *option;
	return ESPANK_SUCCESS;
}

spank_err_t spank_get_item(spank_t spank, spank_item_t item, ...)
{
	va_list args;

	if (item != S_JOB_ID)
		return ESPANK_BAD_ARG;
	va_start(args, item);
	*va_arg(args, uint32_t *) = job;
	va_end(args);
	return ESPANK_SUCCESS;
}

void slurm_error(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
}

static int give_option(char *word)
{
	const char *name = strsep(&word, "=");

	for (int i = 0; i < option_count; i++)
		if (!strcmp(options[i].name, name))
			return options[i].cb(options[i].val, word, 1);
	return -1;
}

static int call(void *plugin, const char *name, int argc, char **argv)
{
	spank_f *callback = dlsym(plugin, name);

	return callback ? callback(NULL, argc, argv) : -1;
}

int main(int argc, char **argv)
{
	void *plugin = argc > 2 && argc <= MOST ? dlopen(argv[1], RTLD_LAZY) : NULL;
	char *arguments[MOST];
	int count = 0, err;

	if (!plugin) {
		fputs("usage: stepd PLUGIN JOB [--OPTION=VALUE | ARGUMENT]...\n", stderr);
		return 2;
	}
	job = strtoul(argv[2], NULL, 10);
	for (int i = 3; i < argc; i++)
		if (*argv[i] != '-')
			arguments[count++] = argv[i];
	err = call(plugin, "slurm_spank_init", count, arguments);
	for (int i = 3; i < argc && !err; i++)
		if (*argv[i] == '-')
			err = give_option(argv[i] + strlen("--"));
	return err || call(plugin, "slurm_spank_task_init_privileged", count, arguments);
}
