// SPDX-License-Identifier: MIT
/* cumoor suspend, and cumoor resume */

#include <limits.h>
#include <unistd.h>

#include "common/command.h"
#include "monitor/processes.h"

#define NS_PER_SECOND 1000000000ULL
#define DEFAULT_TIMEOUT_S 30
#define LOOKS 10
#define LOOK_US 100000

struct action {
	int (*call)(const int *pids, size_t count, uint64_t ns, uint64_t *bytes);
	bool has_wait; /* the option */
	uint64_t default_ns;
	const char *state, *moved;
};

struct targets {
	int *pids;
	size_t count;
};

static void *array_of(size_t count, size_t size)
{
	void *array = calloc(count + 1, size);

	if (!array)
		die("out of memory");
	return array;
}

/* Returns whether it has left any out. */
static bool list_holders(const char *job, struct targets *targets)
{
	struct processes processes;
	bool left_out = false;

	processes_read(&processes);
	free(targets->pids);
	*targets = (struct targets){ array_of(processes.count, sizeof(int)), 0 };
	for (size_t i = 0; i < processes.count; i++) {
		const struct process *process = &processes.items[i];

		if (!process_in_job(process, job))
			continue;
		if (process->reserved_bytes || process->area.state)
			targets->pids[targets->count++] = process->pid;
		else
			left_out = true;
	}
	processes_free(&processes);
	return left_out;
}

/*
 * Those with no device memory, such as a data loader's workers, have nothing to give up. But a
 * process's figures lag, so one that shows none may have just got it.
 */
static struct targets targets_in_job(const char *job)
{
	struct targets targets = { 0 };

	for (int looks = 1; list_holders(job, &targets) && looks < LOOKS; looks++)
		usleep(LOOK_US);
	if (!targets.count)
		die("no process of job %s that you may see has device memory on this machine", job);
	return targets;
}

static struct targets targets_named(int count, char **words)
{
	struct targets targets;

	for (int i = 0; i < count; i++)
		number_argument("PID", words[i], 1, INT_MAX);
	targets = (struct targets){ array_of(count, sizeof(int)), count };
	for (int i = 0; i < count; i++)
		targets.pids[i] = (int)number_argument("PID", words[i], 1, INT_MAX);
	return targets;
}

static int carry_out(const struct action *action, struct targets targets, uint64_t ns)
{
	uint64_t *bytes = array_of(targets.count, sizeof(*bytes));
	int err = action->call(targets.pids, targets.count, ns, bytes);

	if (err)
		complain("%s", cumoor_error());
	for (size_t i = 0; i < targets.count && !err; i++) {
		printf("process %d is %s", targets.pids[i], action->state);
		if (bytes[i])
			printf(": %s %s", SIZE(bytes[i]), action->moved);
		putchar('\n');
	}
	free(bytes);
	free(targets.pids);
	return !!err;
}

static int run(const struct action *action, int argc, char **argv)
{
	static const struct option options[] = {
		{ "wait", no_argument, NULL, 'w' },
		{ "job", required_argument, NULL, 'b' },
		{ "timeout", required_argument, NULL, 't' },
		{ 0 },
	};
	uint64_t ns = action->default_ns, timeout_ns = 0;
	const char *job = NULL;
	int option;

	while ((option = next_option(argc, argv, "", options + !action->has_wait)) != -1) {
		if (option == 'b')
			job = optarg;
		else if (option == 't')
			timeout_ns =
				number_argument("--timeout", optarg, 1, INT_MAX) * NS_PER_SECOND;
		else
			ns = UINT64_MAX;
	}
	if (job && !*job)
		usage_error("--job needs a value");
	if (!job == (optind == argc))
		usage_error("name either processes or a job");
	return carry_out(action,
			 job ? targets_in_job(job) : targets_named(argc - optind, argv + optind),
			 timeout_ns ?: ns);
}

static int run_suspend(int argc, char **argv)
{
	static const struct action action = { cumoor_processes_suspend, false,
					      DEFAULT_TIMEOUT_S * NS_PER_SECOND, "suspended",
					      "has left the card" };

	return run(&action, argc, argv);
}

static int run_resume(int argc, char **argv)
{
	static const struct action action = { cumoor_processes_resume, true, 0, "running",
					      "is back on the card" };

	return run(&action, argc, argv);
}

const struct command suspend_command = {
	"suspend",
	"pause processes, and move their device memory off the card",
	"[OPTIONS] PID...\n"
	"\n"
	"Hold back the processes' new work, let their queued work finish, and move the\n"
	"pool's memory to the host. They stay paused until `cumoor resume`. After a\n"
	"failure they all run on. They must have been started with `cumoor run`. You may\n"
	"ask your own processes, and root may ask any.\n"
	"\n"
	"  --job ID           that job's processes on this machine, in place of PIDs\n"
	"  --timeout SECONDS  how long queued work may take to finish; 30 by default\n"
	"\n"
	"Example: cumoor suspend --job 4411\n",
	run_suspend,
};

const struct command resume_command = {
	"resume",
	"bring suspended processes' memory back, and let them go on",
	"[OPTIONS] PID...\n"
	"\n"
	"Put the memory back on the card, at the same addresses. If there is no room for\n"
	"all of it, the processes stay suspended and whole, and you can try again.\n"
	"\n"
	"  --job ID           that job's processes on this machine, in place of PIDs\n"
	"  --wait             keep trying until there is room\n"
	"  --timeout SECONDS  keep trying, but only for so long\n"
	"\n"
	"Example: cumoor resume --wait 21946\n",
	run_resume,
};
