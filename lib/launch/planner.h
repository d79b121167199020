/* SPDX-License-Identifier: MIT */
/* A plan, with what it is made from and what its public part points to. */
#ifndef CUMOOR_LAUNCH_PLANNER_H
#define CUMOOR_LAUNCH_PLANNER_H

#include "launch/division.h"
#include "ledger/chain.h"
#include "sys/sysfile.h"

#define MAX_LINES 16

/* After a failure to add one, @lost stays set, so that only the end need check. */
struct lines {
	char *items[MAX_LINES + 1];
	int count;
	bool lost;
};

struct planner {
	struct cumoor_plan plan;
	struct cumoor_rank_info info;
	struct division division;
	cpu_set_t cpus, nodes;
	struct sysfile cpu_list, node_list;
	struct lines environment, warnings;
	struct ledger_terms terms;
	struct ledger ledger; /* its table is NULL if the plan needs none */
};

void lines_add(struct lines *lines, const char *format, ...) printf_like(2, 3);

void planner_warn(struct planner *planner, const char *format, ...) printf_like(2, 3);

/* In exports.c. Where this reorders the devices, it renumbers the planner's too. */
int exports_make(struct planner *planner);

/* Its parts in limits.c, ledger.c, preload.c and python.c. The second needs the first's terms. */
void limits_export(struct planner *planner);
int ledger_export(struct planner *planner);
void preload_export(struct planner *planner);
void python_export(struct planner *planner);

/* All of a plan that has the layer only under a device budget. It needs no settings. */
int preload_export_alone(struct planner *planner);

#endif
