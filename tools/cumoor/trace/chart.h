/* SPDX-License-Identifier: MIT */
/* Memory over time, as SVG. */
#ifndef CUMOOR_TOOL_TRACE_CHART_H
#define CUMOOR_TOOL_TRACE_CHART_H

#include "common/util.h"

#define CHART_LAYERS 9

struct sample {
	double x;
	uint64_t used, reserved;
	uint64_t layers[CHART_LAYERS]; /* the parts of @used, from the bottom up */
};

/* A chart from @first_x to @last_x, to be freed with free(). @unit names what x counts. */
struct chart *chart_new(double first_x, double last_x, const char *unit);

/* In the order of x. */
void chart_add(struct chart *chart, const struct sample *sample);

/* Layer N gets the class "layerN". */
void chart_write(FILE *out, struct chart *chart, double peak_x);

#endif
