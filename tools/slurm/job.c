// SPDX-License-Identifier: MIT
#include "job.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "../cumoor/common/cgroup.h"

#define UNIFIED "0::"
#define SCOPE "slurmstepd.scope/" /* its name may start with the node's */
#define STEP "/step_"

/* A SLUID is "s" and a job's unique number, in Crockford's base 32. */
#define SLUID_ALPHABET "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
#define SLUID_DIGITS 13

/* From the kernel, since a user can write anything into a job's environment. */
static bool own_cgroup(const char *root, char *folder, size_t size)
{
	FILE *file = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX / 2];
	bool found = false;

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file))
		found = !strncmp(line, UNIFIED, strlen(UNIFIED));
	fclose(file);
	if (found)
		snprintf(folder, size, "%s%s", root, line + strlen(UNIFIED));
	return found;
}

/* What follows the innermost scope, since one Slurm may run as a job of another. NULL if none. */
static char *below_scope(char *folder)
{
	char *below = NULL;

	while ((folder = strstr(folder, SCOPE)))
		below = folder += strlen(SCOPE);
	return below;
}

/*
 * The length of the job's name at @name, or 0. Since 26.05 that is its SLUID, unless the site sets
 * CgroupJobIdPaths. Slurm tells a plug-in no SLUID, so only its form can be checked.
 */
static size_t job_name_length(const char *name, uint32_t job)
{
	char by_id[32];
	size_t length = snprintf(by_id, sizeof(by_id), "job_%" PRIu32, job);

	if (*name == 's' && strspn(name + 1, SLUID_ALPHABET) == SLUID_DIGITS)
		return 1 + SLUID_DIGITS;
	return strncmp(name, by_id, length) ? 0 : length;
}

/*
 * Cut a task's folder, .../slurmstepd.scope/JOB/step_N/..., down to its job's. Under any other
 * name it may be slurmd's own, and a budget there would bind every job on the node. A folder that
 * is not root's could have been given the name by a user.
 */
static bool cut_to_job(struct job *job)
{
	char *name = below_scope(job->folder);
	size_t length = name ? job_name_length(name, job->id) : 0;
	struct stat st;

	if (!length || strncmp(name + length, STEP, strlen(STEP)) != 0)
		return false;
	name[length] = '\0';
	if (stat(job->folder, &st))
		return false;
	job->cgroup_id = st.st_ino;
	return st.st_uid == 0;
}

const char *job_find(uint32_t id, struct job *job)
{
	job->id = id;
	if (own_cgroup(cgroup_mount(), job->folder, sizeof(job->folder)) && cut_to_job(job))
		return NULL;
	return "the task is not in a cgroup v2 of its job's own: budgets need "
	       "ProctrackType=proctrack/cgroup";
}
