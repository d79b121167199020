/* SPDX-License-Identifier: MIT */
/* Memory over time, as SVG. */
#ifndef CUMOOR_CUMOOR_CHART_H
#define CUMOOR_CUMOOR_CHART_H

#include "tool.h"

struct sample {
	double x;
	uint64_t used, reserved;
};

/* @samples are in the order of x, and @peak is one of them. @unit names what x counts. */
void chart_write(FILE *out, const struct sample *samples, size_t count, const struct sample *peak,
		 const char *unit);

#endif
