// SPDX-License-Identifier: MIT
/*
 * The SPANK plug-in. Slurm drains a node when some of a plug-in's callbacks fail, so this one has
 * none of those. Its work is done in each task's own process, between fork and exec, where the
 * worst that any fault can do is to end that task.
 */

#include <cumoor.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "budget.h"
#include "config.h"

#define PRELOAD "LD_PRELOAD="

SPANK_PLUGIN(cumoor, 1)

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	config_start(spank, argc, argv);
	return ESPANK_SUCCESS;
}

/* Each task does it, so that none can start before the budget stands; the first speaks for all. */
int slurm_spank_task_init_privileged(spank_t spank, int argc, char **argv)
{
	const char *fault;
	uint32_t job;
	int task = 0;

	if (config_budget() == NO_BUDGET || spank_get_item(spank, S_JOB_ID, &job))
		return ESPANK_SUCCESS;
	fault = budget_impose(job, config_budget());
	spank_get_item(spank, S_TASK_ID, &task);
	if (fault && !task)
		slurm_error("cumoor: job %u runs without its pin budget: %s", job, fault);
	return ESPANK_SUCCESS;
}

/* The library reads the process's environment, which until exec is still slurmstepd's. */
static const char *plan_as_task(spank_t spank, struct cumoor_plan **plan)
{
	char **daemons = environ, **tasks;
	int err;

	if (spank_get_item(spank, S_JOB_ENV, &tasks))
		return "Slurm does not give the task's environment";
	environ = tasks;
	err = cumoor_plan_create(plan);
	environ = daemons;
	return err ? cumoor_error() : NULL;
}

static bool export_entry(spank_t spank, const char *entry)
{
	const char *value = strchr(entry, '=') + 1;
	char name[64];

	snprintf(name, sizeof(name), "%.*s", (int)(value - entry - 1), entry);
	return !(*value ? spank_setenv(spank, name, value, true) : spank_unsetenv(spank, name));
}

static const char *carry_out(spank_t spank, const struct cumoor_plan *plan)
{
	for (const char *const *line = plan->warnings; *line && config_requested(); line++)
		dprintf(STDERR_FILENO, "cumoor: rank %d: %s\n", plan->rank->rank, *line);
	if (cumoor_plan_bind(plan))
		return cumoor_error();
	for (const char *const *entry = plan->environment; *entry; entry++)
		if (!export_entry(spank, *entry))
			return "Slurm refuses to change the task's environment";
	return NULL;
}

static const char *place_task(spank_t spank)
{
	struct cumoor_plan *plan = NULL;
	const char *fault;
	uint32_t step;

	if (spank_get_item(spank, S_JOB_STEPID, &step))
		return "Slurm does not say which step this is";
	/* A script that a task submitted inherits that task's step, and would pass for a rank. */
	if (step == SLURM_BATCH_SCRIPT)
		spank_unsetenv(spank, "SLURM_STEP_ID");
	if (!config_export(spank, step > SLURM_MAX_NORMAL_STEP_ID))
		return "Slurm refuses to change the task's environment";
	/* A site's default places tasks and preloads the layer, but changes no allocator. */
	if (!config_requested() && cumoor_configure("CUMOOR_PYTHON", "off"))
		return cumoor_error();
	fault = plan_as_task(spank, &plan);
	if (!fault)
		fault = carry_out(spank, plan);
	cumoor_plan_destroy(plan);
	return fault;
}

/* A step inherits the layer from a batch script that was planned. Of a plan, take only its removal.
 */
static void remove_layer(spank_t spank)
{
	struct cumoor_plan *plan = NULL;

	if (cumoor_configure("CUMOOR_LAYER", "off") || plan_as_task(spank, &plan) || !plan)
		return;
	for (const char *const *entry = plan->environment; *entry; entry++)
		if (!strncmp(*entry, PRELOAD, strlen(PRELOAD)))
			export_entry(spank, *entry);
	cumoor_plan_destroy(plan);
}

/*
 * Only this callback sees the task's own GPUs. It runs as the user, and its standard error is the
 * job's. Slurm ignores an optional plug-in's result, so to stop the task it has to exit.
 */
int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
	const char *fault = config_enabled() ? place_task(spank) : NULL;

	if (config_declined())
		remove_layer(spank);
	if (!fault)
		return ESPANK_SUCCESS;
	dprintf(STDERR_FILENO, "cumoor: %s%s\n", fault,
		config_requested() ? "" : "; the task runs as Slurm placed it");
	if (config_requested())
		_exit(1);
	config_withdraw(spank);
	return ESPANK_SUCCESS;
}
