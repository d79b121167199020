// SPDX-License-Identifier: MIT
#include "sys/rank.h"

#include <limits.h>

#include "sys/util.h"

/* Innermost first: torchrun and mpirun inherit the variables of the Slurm step around them. */
static const char *const variables[] = {
	"RANK",		  "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "JSM_NAMESPACE_RANK",
	"FLUX_TASK_RANK", "SLURM_PROCID",
};

int rank_get(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *text = secure_getenv(variables[i]);
		char *end;
		long rank = text ? strtol(text, &end, 10) : -1;

		if (rank >= 0 && rank <= INT_MAX && end != text && !*end)
			return (int)rank;
	}
	return -1;
}

/* Outermost first: an admin knows a job by its scheduler's number, whatever runs inside it. */
static const char *const job_variables[] = {
	"SLURM_JOB_ID",
	"PBS_JOBID",
	"LSB_JOBID",
	"FLUX_JOB_ID",
	"PALS_APID",
	"PMIX_NAMESPACE",
	"OMPI_MCA_ess_base_jobid",
	"PMI_JOBID",
	"TORCHELASTIC_RUN_ID",
};

const char *job_get(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(job_variables); i++) {
		const char *text = secure_getenv(job_variables[i]);

		if (text && *text)
			return text;
	}
	return "";
}
