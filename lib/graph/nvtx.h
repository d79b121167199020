/* SPDX-License-Identifier: MIT */
/* NVTX ranges for the phases of a task. */
#ifndef CUMOOR_GRAPH_NVTX_H
#define CUMOOR_GRAPH_NVTX_H

enum phase {
	PHASE_WAIT,
	PHASE_RUN,
	PHASE_RECORD,
	PHASES
};

/* -ENOTSUP in a build that had no NVTX header. */
int nvtx_check(void);

void nvtx_push(enum phase phase, const char *task);
void nvtx_pop(void);

#endif
