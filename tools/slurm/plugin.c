// SPDX-License-Identifier: MIT
/*
 * The SPANK plug-in. Slurm drains a node when some of a plug-in's callbacks fail, so none of these
 * ever does. Most work is done in each task's own process, between fork and exec, where the worst
 * that any fault can do is to end that task. slurmstepd itself only asks for the job's shards, and
 * reports its record.
 */

#include <cumoor.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "budget.h"
#include "config.h"
#include "cumoor_ioctl.h"
#include "report.h"
#include "shards.h"

SPANK_PLUGIN(cumoor, 1)

/* Of a card, by the job's shards. slurmstepd finds out, and its tasks inherit the answer. */
static double shard_share = 1;
static const char *shard_fault;

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	config_start(spank, argc, argv);
	return ESPANK_SUCCESS;
}

/* A site without the module has not asked for its shards to bind, and hears nothing of them. */
int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
	if (spank_remote(spank) == 1 && config_shards() && !access(CUMOOR_DEVICE_PATH, F_OK))
		shard_fault = shards_share(spank, &shard_share);
	return ESPANK_SUCCESS;
}

static const char *find_job(spank_t spank, struct job *job)
{
	job->id = 0;
	if (spank_get_item(spank, S_JOB_ID, &job->id))
		return "Slurm does not say which job this is";
	return job_find(job->id, job);
}

/* The first task speaks for all. */
static void log_fault(spank_t spank, const struct job *job, const char *lack, const char *fault)
{
	int task = 0;

	spank_get_item(spank, S_TASK_ID, &task);
	if (fault && !task)
		slurm_error("cumoor: job %u runs without %s: %s", job->id, lack, fault);
}

/* Each task does it, so that none can start before the budgets stand and the record has begun. */
int slurm_spank_task_init_privileged(spank_t spank, int argc, char **argv)
{
	struct cumoor_record record = { .struct_size = sizeof(record) };
	struct card_budget cards = config_card_budget();
	struct job job;
	const char *lost = find_job(spank, &job);

	if (config_budget() != NO_BUDGET)
		log_fault(spank, &job, "its pin budget",
			  lost ?: budget_impose_on_pins(&job, config_budget()));

	cards.share *= shard_share;
	log_fault(spank, &job, "a budget for its shards", shard_fault);
	if (cards.bytes != NO_BUDGET || cards.share < 1)
		log_fault(spank, &job, "its device budget",
			  lost ?: budget_impose_on_cards(&job, cards.bytes, cards.share));

	if (!lost && cumoor_job_record(job.folder, &record))
		lost = cumoor_error();
	if (lost && config_record_folder())
		log_fault(spank, &job, "a record", lost);
	return ESPANK_SUCCESS;
}

/* The library reads the process's environment, which until exec is still slurmstepd's. */
static const char *plan_as_task(spank_t spank, int (*create)(struct cumoor_plan **plan),
				struct cumoor_plan **plan)
{
	char **daemons = environ, **tasks;
	int err;

	if (spank_get_item(spank, S_JOB_ENV, &tasks))
		return "Slurm does not give the task's environment";
	environ = tasks;
	err = create(plan);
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
	fault = plan_as_task(spank, cumoor_plan_create, &plan);
	if (!fault)
		fault = carry_out(spank, plan);
	cumoor_plan_destroy(plan);
	return fault;
}

/*
 * A budget holds only through the layer, so under one every task gets that. Otherwise this
 * takes away the layer that a step inherits from a batch script that was planned.
 */
static void settle_layer(spank_t spank)
{
	struct cumoor_plan *plan = NULL;

	if (plan_as_task(spank, cumoor_plan_create_layer, &plan) || !plan)
		return;
	for (const char *const *line = plan->warnings; *line; line++)
		dprintf(STDERR_FILENO, "cumoor: %s\n", *line);
	for (const char *const *entry = plan->environment; *entry; entry++)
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

	if (config_declined() || cumoor_job_is_budgeted())
		settle_layer(spank);
	if (!fault)
		return ESPANK_SUCCESS;
	dprintf(STDERR_FILENO, "cumoor: %s%s\n", fault,
		config_requested() ? "" : "; the task runs as Slurm placed it");
	if (config_requested())
		_exit(1);
	config_withdraw(spank);
	return ESPANK_SUCCESS;
}

/* However the tasks ended. At slurm_spank_exit(), the step's output would be closed already. */
int slurm_spank_task_exit(spank_t spank, int argc, char **argv)
{
	static uint32_t ended;
	uint32_t tasks = 1;
	struct job job;

	spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &tasks);
	if (++ended == tasks && !find_job(spank, &job))
		report_record(spank, &job);
	return ESPANK_SUCCESS;
}
