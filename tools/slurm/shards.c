// SPDX-License-Identifier: MIT
/*
 * SPANK has no item for a job's generic resources. SLURM_SHARDS_ON_NODE counts only the step's
 * shards, not of how many, and a job with whole GPUs keeps whatever value it inherits. So that
 * variable only says that it is worth asking the controller, and other steps cost it nothing.
 */
#include "shards.h"

#include <slurm/slurm.h>
#include <stdlib.h>

#include "gres.h"

#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
#define ID_OF(job) ((job)->step_id.job_id)
#define KEY_OF(id) ((slurm_step_id_t){ .job_id = (id), .step_het_comp = NO_VAL, .step_id = NO_VAL })
#else
#define ID_OF(job) ((job)->job_id)
#define KEY_OF(id) (id)
#endif

/* The answer may also hold the rest of an array, or of a heterogeneous job. */
static const char *allocated_on(const job_info_msg_t *jobs, uint32_t id, const char *node)
{
	for (uint32_t i = 0; i < jobs->record_count; i++) {
		const slurm_job_info_t *job = &jobs->job_array[i];
		void *nodes;
		int index;

		if (ID_OF(job) != id)
			continue;
		nodes = slurm_hostlist_create(job->nodes);
		index = slurm_hostlist_find(nodes, node);
		slurm_hostlist_destroy(nodes);
		if (index >= 0 && (uint32_t)index < job->gres_detail_cnt)
			return job->gres_detail_str[index];
	}
	return NULL;
}

static const char *ask_controller(uint32_t id, char *node, double *share)
{
	node_info_msg_t *nodes = NULL;
	job_info_msg_t *jobs = NULL;
	const char *fault = NULL;

	if (slurm_load_job(&jobs, KEY_OF(id), SHOW_ALL | SHOW_DETAIL) ||
	    slurm_load_node_single(&nodes, node, SHOW_ALL) || !nodes->record_count)
		fault = "slurmctld does not say what shards the job has";
	else
		*share = gres_share(allocated_on(jobs, id, node), nodes->node_array->gres);
	slurm_free_node_info_msg(nodes);
	slurm_free_job_info_msg(jobs);
	return fault;
}

const char *shards_share(spank_t spank, double *share)
{
	char count[32], *node = getenv("SLURMD_NODENAME"); /* slurmstepd's own */
	const char *fault;
	uint32_t id;

	*share = 1;
	if (spank_getenv(spank, "SLURM_SHARDS_ON_NODE", count, sizeof(count)))
		return NULL;
	if (!node || spank_get_item(spank, S_JOB_ID, &id))
		return "Slurm does not say which job and node this is";
	fault = ask_controller(id, node, share);
	if (*share > 0)
		return fault;
	*share = 1;
	return "the node's Gres does not say how many shards a card has";
}
