// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <numaif.h>

#include "launch/cores.h"
#include "launch/inherited.h"
#include "launch/planner.h"
#include "sys/error.h"
#include "sys/log.h"
#include "sys/topology.h"

#ifndef MPOL_PREFERRED_MANY
#define MPOL_PREFERRED_MANY 5 /* Linux 5.15 */
#endif

static const struct gpu *own_gpus(const struct planner *planner)
{
	return division_gpus(&planner->division, planner->division.self);
}

static bool overlap(const cpu_set_t *a, const cpu_set_t *b)
{
	cpu_set_t both;

	CPU_AND(&both, a, b);
	return CPU_COUNT(&both);
}

static int plan_cpus(struct planner *planner)
{
	const struct division *division = &planner->division;
	cpu_set_t allowed;
	bool crowded = false;
	int err = 0;

	inherited_cpus(&allowed);
	planner->plan.cpus_kept =
		division->repeated || inherited_cpus_are_own(&division->rank, &allowed);
	if (planner->plan.cpus_kept)
		planner->cpus = allowed;
	else
		err = cores_deal(division, &allowed, &planner->cpus, &crowded);
	if (crowded)
		planner_warn(planner, "there are too few cores for %d ranks, so they share them",
			     division->peers);
	return err;
}

/* Whether the thread has one to respect. After a plan, a mere preference is that plan's. */
static bool policy_is_chosen(bool planned)
{
	int mode;

	if (get_mempolicy(&mode, NULL, 0, NULL, 0) || mode == MPOL_DEFAULT)
		return false;
	return !planned || (mode != MPOL_PREFERRED && mode != MPOL_PREFERRED_MANY);
}

/* A rank that runs far from its GPU keeps its memory by its CPUs; pinned pools find their own. */
static void plan_memory(struct planner *planner)
{
	cpu_set_t usable, running, near;

	topology_memory_nodes(&usable);
	cores_nodes(&planner->cpus, &running);
	if (!nodes_near(own_gpus(planner), planner->division.each, &usable, &near) ||
	    policy_is_chosen(planner->division.planned))
		return;
	if (overlap(&near, &running) || !overlap(&running, &usable))
		planner->nodes = near;
}

/* A node that has no CPUs at all is the machine's design, and nothing to warn of. */
static void warn_if_far(struct planner *planner, const struct gpu *gpu)
{
	cpu_set_t local;

	topology_cpus_of(gpu->node, &local);
	if (!CPU_COUNT(&local) || overlap(&local, &planner->cpus))
		return;
	if (planner->plan.cpus_kept)
		planner_warn(
			planner,
			"GPU %s is on node %d, but %s bound this rank to CPUs %s: turn its binding "
			"off to have them chosen by the GPU",
			gpu->pci, gpu->node, planner->division.rank.launcher, planner->plan.cpus);
	else
		planner_warn(
			planner,
			"GPU %s is on node %d, where the job has no core for this rank: it runs on "
			"CPUs %s",
			gpu->pci, gpu->node, planner->plan.cpus);
}

static void warn(struct planner *planner)
{
	const struct division *division = &planner->division;
	const struct gpu *gpu = own_gpus(planner);
	cpu_set_t online;

	topology_online_nodes(&online);
	if (!division->rank.local_ranks)
		planner_warn(planner, "%s does not say how many ranks are here: assuming %d",
			     division->rank.launcher, division->peers);
	if (!division->each)
		planner_warn(planner, "no GPU is visible, so only CPUs and limits are shared out");
	else if (gpu->node >= 0)
		warn_if_far(planner, gpu);
	else if (CPU_COUNT(&online) > 1)
		planner_warn(planner, "the node of GPU %s is unknown, so any node's CPUs will do",
			     *gpu->pci ? gpu->pci : gpu->name);
}

static int plan_make(struct planner *planner)
{
	int err = settings_load();

	if (!err)
		err = division_make(&planner->division, gpus_predict);
	if (!err)
		err = plan_cpus(planner);
	if (err)
		return err;
	plan_memory(planner);
	sysfile_format_list(&planner->cpus, &planner->cpu_list);
	sysfile_format_list(&planner->nodes, &planner->node_list);
	division_describe(&planner->division, &planner->info);
	planner->plan.pci = own_gpus(planner)->pci;
	if (!planner->division.repeated)
		warn(planner);
	return exports_make(planner);
}

static int plan_create(int (*make)(struct planner *planner), struct cumoor_plan **plan)
{
	struct planner *planner;
	int err;

	if (!plan)
		return fail_null();
	planner = calloc(1, sizeof(*planner));
	if (!planner)
		return fail_no_memory();
	planner->plan = (struct cumoor_plan){
		.struct_size = sizeof(planner->plan),
		.rank = &planner->info,
		.cpus = planner->cpu_list.text,
		.nodes = planner->node_list.text,
		.environment = (const char *const *)planner->environment.items,
		.warnings = (const char *const *)planner->warnings.items,
		.ledger = -1,
	};
	err = make(planner);
	if (!err && (planner->environment.lost || planner->warnings.lost))
		err = fail_no_memory();
	if (err)
		cumoor_plan_destroy(&planner->plan);
	else
		*plan = &planner->plan;
	return err;
}

int cumoor_plan_create(struct cumoor_plan **plan)
{
	return plan_create(plan_make, plan);
}

int cumoor_plan_create_layer(struct cumoor_plan **plan)
{
	return plan_create(preload_export_alone, plan);
}

void cumoor_plan_destroy(struct cumoor_plan *plan)
{
	struct planner *planner = plan ? container_of(plan, struct planner, plan) : NULL;

	if (!planner)
		return;
	for (int i = 0; i < MAX_LINES; i++) {
		free(planner->environment.items[i]);
		free(planner->warnings.items[i]);
	}
	/* Once it is bound, the descriptor is the program's. */
	if (plan->ledger < 0 || !fcntl(plan->ledger, F_GETFD))
		planner->ledger.fd = -1;
	ledger_close(&planner->ledger);
	free(planner);
}

/* Preferred, not strict: a full node must not bring the out-of-memory killer. */
static void policy_prefer(const cpu_set_t *nodes)
{
	int mode = CPU_COUNT(nodes) > 1 ? MPOL_PREFERRED_MANY : MPOL_PREFERRED;
	cpu_set_t online;

	if (!set_mempolicy(mode, (const unsigned long *)nodes, CPU_SETSIZE + 1))
		return;
	topology_online_nodes(&online);
	if (!CPU_EQUAL(nodes, &online))
		log_message("set_mempolicy is refused here, so memory is placed by first touch");
}

int cumoor_plan_bind(const struct cumoor_plan *plan)
{
	const struct planner *planner;

	if (!plan)
		return fail_null();
	planner = container_of(plan, struct planner, plan);
	if (!plan->cpus_kept && sched_setaffinity(0, sizeof(planner->cpus), &planner->cpus))
		return fail_last_errno("cannot bind to CPUs %s", plan->cpus);
	if (CPU_COUNT(&planner->nodes))
		policy_prefer(&planner->nodes);
	if (plan->ledger >= 0 && fcntl(plan->ledger, F_SETFD, 0))
		return fail_last_errno("cannot pass the ledger on");
	return 0;
}
