/* SPDX-License-Identifier: MIT */
/* What the site and the user ask of the plug-in. */
#ifndef CUMOOR_SLURM_CONFIG_H
#define CUMOOR_SLURM_CONFIG_H

#include <cumoor.h>
#include <slurm/spank.h>
#include <stdbool.h>
#include <stdint.h>

#define NO_BUDGET UINT64_MAX

struct card_budget {
	uint64_t bytes;
	double share;
};

/* Read plugstack.conf's arguments, and register the options. A bad argument is logged and left. */
void config_start(spank_t spank, int argc, char **argv);

/* Whether tasks are to be planned; and whether the user said so, not just the site. */
bool config_enabled(void);
bool config_requested(void);

/* Whether the user said that they are not. */
bool config_declined(void);

/* The lower of the site's and the user's. */
uint64_t config_budget(void);

/* The site's bound on each card, which may bound nothing; and whether shards narrow it. */
struct card_budget config_card_budget(void);
bool config_shards(void);

/* Where the site logs records, or NULL; and whether the job's output is to have them. */
const char *config_record_folder(void);
bool config_summary(spank_t spank);

/* Put the settings into the task's environment. A @script is no rank, and keeps all its GPUs. */
bool config_export(spank_t spank, bool script);

/* For a task that runs with no plan: take back what it could not be given. */
void config_withdraw(spank_t spank);

#endif
