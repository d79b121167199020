// SPDX-License-Identifier: MIT
#include "report.h"

#include <cumoor.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../cumoor/common/record.h"
#include "config.h"

#define LINE_SIZE 1024

/* From slurmstepd's own environment, so it is the admin's text. */
static const char *node_name(void)
{
	return getenv("SLURMD_NODENAME") ?: "localhost";
}

static void print_step(FILE *line, spank_t spank)
{
	uint32_t step = SLURM_EXTERN_CONT;

	spank_get_item(spank, S_JOB_STEPID, &step);
	if (step <= SLURM_MAX_NORMAL_STEP_ID)
		fprintf(line, "%" PRIu32, step);
	else if (step == SLURM_BATCH_SCRIPT)
		fputs("batch", line);
	else
		fputs(step == SLURM_INTERACTIVE_STEP ? "interactive" : "extern", line);
}

/* Until the step's end, slurmstepd's standard error is that of the step's first task. */
static void tell_user(spank_t spank, const struct job *job, const struct cumoor_record *record)
{
	char text[LINE_SIZE] = "";
	FILE *line = fmemopen(text, sizeof(text) - 1, "w");

	if (!line)
		return;
	fprintf(line, "cumoor: job %" PRIu32 " on %s, at the end of step ", job->id, node_name());
	print_step(line, spank);
	fputs(": ", line);
	record_print(line, record);
	fclose(line);
	slurm_spank_log("%s", text);
}

/* In one write, since several steps may end at once. Returns an errno. */
static int append(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0640), err;
	ssize_t written;

	if (fd < 0)
		return errno;
	written = write(fd, text, strlen(text));
	err = written < 0 ? errno : (size_t)written < strlen(text) ? ENOSPC : 0;
	return close(fd) && !err ? errno : err;
}

/* Each node has a file of its own, since appends from several can garble one on NFS. */
static void tell_admin(spank_t spank, const struct job *job, const struct cumoor_record *record)
{
	char text[LINE_SIZE] = "", path[PATH_MAX];
	FILE *line = fmemopen(text, sizeof(text) - 1, "w");
	uid_t uid = -1;
	int err = ENOMEM;

	spank_get_item(spank, S_JOB_UID, &uid);
	snprintf(path, sizeof(path), "%s/%s.jsonl", config_record_folder(), node_name());
	if (line) {
		fprintf(line, "{\"job\": %" PRIu32 ", \"step\": \"", job->id);
		print_step(line, spank);
		fprintf(line, "\", \"node\": \"%s\", \"uid\": %u, \"time\": %lld, ", node_name(),
			uid, (long long)time(NULL));
		fprintf(line, "\"cgroup_id\": %" PRIu64 ", ", job->cgroup_id);
		record_print_json(line, record);
		fputs("}\n", line);
		fclose(line);
		err = append(path, text);
	}
	if (err)
		slurm_error("cumoor: the record of job %" PRIu32 " is not in %s: %s", job->id, path,
			    strerror(err));
}

void report_record(spank_t spank, const struct job *job)
{
	const struct cumoor_record empty = { .struct_size = sizeof(empty) };
	struct cumoor_record record = empty;

	if (cumoor_job_record(job->folder, &record) || !memcmp(&record, &empty, sizeof(record)))
		return;
	if (config_record_folder())
		tell_admin(spank, job, &record);
	if (config_summary(spank))
		tell_user(spank, job, &record);
}
