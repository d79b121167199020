/* SPDX-License-Identifier: MIT */
/* Calls that no driver has yet, and that the layer has never heard of. */
#ifndef CUMOOR_STANDIN_FUTURE_H
#define CUMOOR_STANDIN_FUTURE_H

#include "api.h"

#define FUTURE_TERMS 16

struct future_terms {
	long values[FUTURE_TERMS];
};

#pragma GCC visibility push(default)
__typeof__(cuLaunchKernel) cuLaunchKernel_v9;
CUresult cuStreamGetAge(CUstream s, int *age);

/* The sum of the terms, each times its place, times @scale, plus @offset. */
CUresult cuWeigh(double *sum, float scale, struct future_terms terms, double offset);
CUresult cuWeigh_v2(double *sum);
#pragma GCC visibility pop

#endif
