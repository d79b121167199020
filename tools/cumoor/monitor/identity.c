// SPDX-License-Identifier: MIT
/* Who a process is, by what /proc says of it. */

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "monitor/processes.h"

#define SLURM_SCOPE "slurmstepd.scope"

/* The first line of one of its files that has @text, less the newline. Malloc'ed, or NULL. */
static char *find_line(FILE *file, const char *text)
{
	char *line = NULL;
	size_t room = 0;

	while (getline(&line, &room, file) > 0) {
		if (strstr(line, text)) {
			line[strcspn(line, "\n")] = '\0';
			return line;
		}
	}
	free(line);
	return NULL;
}

static FILE *open_in_proc(const char *root, int pid, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/proc/%d/%s", root, pid, name);
	return fopen(path, "re");
}

static void read_command_line(struct process *process)
{
	FILE *file = open_in_proc("", process->pid, "cmdline");
	char *text = process->command_line;
	size_t length = file ? fread(text, 1, sizeof(process->command_line) - 1, file) : 0;

	if (file)
		fclose(file);
	while (length && !text[length - 1])
		length--;
	text[length] = '\0';
	for (size_t i = 0; i < length; i++)
		if (!text[i])
			text[i] = ' ';
	if (!length)
		snprintf(text, sizeof(process->command_line), "%s", process->command);
}

static void read_cgroup(struct process *process)
{
	FILE *file = open_in_proc(getenv("CUMOOR_SYSROOT") ?: "", process->pid, "cgroup");
	char *line = file ? find_line(file, "0::/") : NULL;

	if (line && !strncmp(line, "0::", 3))
		snprintf(process->cgroup, sizeof(process->cgroup), "%s", line + 3);
	free(line);
	if (file)
		fclose(file);
}

/* Only root can make a cgroup there. A node's name may come before the scope's. */
static void name_job_by_cgroup(struct process *process)
{
	char scope[256], job[24], next = '/';

	if (sscanf(process->cgroup, "/system.slice/%255[^/]/job_%23[0-9]%c", scope, job, &next) <
		    2 ||
	    next != '/' || strlen(scope) < strlen(SLURM_SCOPE) ||
	    strcmp(scope + strlen(scope) - strlen(SLURM_SCOPE), SLURM_SCOPE) != 0)
		return;
	snprintf(process->area.job, sizeof(process->area.job), "%s", job);
	process->job_is_cgroups = true;
}

void process_identify(struct process *process)
{
	read_command_line(process);
	if (!*process->cgroup)
		read_cgroup(process);
	name_job_by_cgroup(process);
}

/* One that has the library, and has yet to allocate, is covered all the same. */
static enum coverage coverage_of(int pid)
{
	FILE *maps = open_in_proc("", pid, "maps");
	char *line = maps ? find_line(maps, "/libcumoor.so") : NULL;
	enum coverage coverage = line ? COVERED : maps ? NOT_COVERED : HIDDEN;

	free(line);
	if (maps)
		fclose(maps);
	return coverage;
}

void process_identify_unlisted(struct process *process)
{
	struct stat st;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", process->pid);
	process->uid = stat(path, &st) ? UNKNOWN_UID : st.st_uid;
	process->coverage = coverage_of(process->pid);
	read_first_line(process->command, sizeof(process->command), "%s/comm", path);
	process_identify(process);
}
