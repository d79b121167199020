// SPDX-License-Identifier: MIT
#include "trace/chart.h"

#include <math.h>

#define WIDTH 960
#define HEIGHT 360
#define LEFT 84
#define RIGHT 36
#define TOP 24
#define BOTTOM 48
#define COLUMNS (WIDTH - LEFT - RIGHT)

/* Each column of pixels shows its fullest moment and then its last, so no peak is lost. */
struct column {
	struct sample most, last;
	bool filled;
};

struct chart {
	FILE *out;
	const char *unit;
	double first_x, span_x, top_y;
	uint64_t most;
	struct column columns[COLUMNS + 1];
};

static double place_x(const struct chart *chart, double x)
{
	return LEFT + (x - chart->first_x) / chart->span_x * COLUMNS;
}

static double place_y(const struct chart *chart, uint64_t bytes)
{
	return HEIGHT - BOTTOM - (double)bytes / chart->top_y * (HEIGHT - TOP - BOTTOM);
}

struct chart *chart_new(double first_x, double last_x, const char *unit)
{
	struct chart *chart = allocate(1, sizeof(*chart));

	chart->unit = unit;
	chart->first_x = first_x;
	chart->span_x = last_x - first_x < 1e-9 ? 2 : last_x - first_x;
	return chart;
}

void chart_add(struct chart *chart, const struct sample *sample)
{
	struct column *column =
		&chart->columns[(int)fmin(fmax(place_x(chart, sample->x) - LEFT, 0), COLUMNS)];
	uint64_t reserved = larger(column->most.reserved, sample->reserved);

	if (sample->used >= column->most.used)
		column->most = *sample;
	column->most.reserved = reserved;
	column->last = *sample;
	column->filled = true;
	chart->most = larger(chart->most, larger(sample->used, sample->reserved));
}

/* Of @layer with those below it. Above the last comes what is reserved. */
static double top_of(const struct chart *chart, const struct sample *sample, int layer)
{
	uint64_t bytes = 0;

	if (layer == CHART_LAYERS)
		return place_y(chart, sample->reserved);
	for (int i = 0; i <= layer; i++)
		bytes += sample->layers[i];
	return place_y(chart, bytes);
}

static bool is_empty(const struct chart *chart, int layer)
{
	for (int i = 0; i <= COLUMNS; i++)
		if (chart->columns[i].most.layers[layer] || chart->columns[i].last.layers[layer])
			return false;
	return true;
}

/* Down to the axis, since the layers below are painted over it. */
static void write_area(const struct chart *chart, const char *class, int layer)
{
	double y = HEIGHT - BOTTOM;

	fprintf(chart->out, "<path class=\"%s\" d=\"M%d %d", class, LEFT, HEIGHT - BOTTOM);
	for (int i = 0; i <= COLUMNS; i++) {
		const struct column *column = &chart->columns[i];
		double most = top_of(chart, &column->most, layer);
		double last = top_of(chart, &column->last, layer);

		if (!column->filled || (most == y && last == y))
			continue;
		fprintf(chart->out, "H%dV%.1fh1V%.1f", LEFT + i, most, last);
		y = last;
	}
	fprintf(chart->out, "H%dV%dZ\"/>\n", WIDTH - RIGHT + 1, HEIGHT - BOTTOM);
}

static void write_areas(const struct chart *chart)
{
	char class[24];

	write_area(chart, "reserved", CHART_LAYERS);
	for (int layer = CHART_LAYERS; layer--;) {
		snprintf(class, sizeof(class), "layer%d", layer);
		if (!is_empty(chart, layer))
			write_area(chart, class, layer);
	}
}

static void write_size_axis(struct chart *chart)
{
	uint64_t most = larger(chart->most, 1), step = 1;

	while (most / step >= 8)
		step *= 2;
	most = (most / step + 1) * step;
	chart->top_y = (double)most;
	for (uint64_t bytes = 0; bytes <= most; bytes += step)
		fprintf(chart->out,
			"<path class=\"grid\" d=\"M%d %.1fh%d\"/>"
			"<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
			LEFT, place_y(chart, bytes), COLUMNS, LEFT - 8, place_y(chart, bytes) + 4,
			bytes ? SIZE(bytes) : "0");
}

static void write_time_axis(const struct chart *chart)
{
	double step = pow(10, floor(log10(chart->span_x / 2)));

	if (chart->span_x / step > 10)
		step *= 2;
	for (int i = 0; i * step <= chart->span_x; i++)
		fprintf(chart->out,
			"<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%.10g</text>\n",
			place_x(chart, chart->first_x + i * step), HEIGHT - BOTTOM + 18, i * step);
	fprintf(chart->out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
		LEFT + COLUMNS / 2, HEIGHT - 8, chart->unit);
}

void chart_write(FILE *out, struct chart *chart, double peak_x)
{
	chart->out = out;
	fprintf(out,
		"<svg viewBox=\"0 0 %d %d\" role=\"img\" "
		"aria-label=\"Reserved memory, and used memory by place, over time\">\n",
		WIDTH, HEIGHT);
	write_size_axis(chart);
	write_time_axis(chart);
	write_areas(chart);
	fprintf(out,
		"<path class=\"peak\" d=\"M%.1f %dV%d\"/>"
		"<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">peak</text>\n</svg>\n",
		place_x(chart, peak_x), TOP - 4, HEIGHT - BOTTOM, place_x(chart, peak_x), TOP - 9);
}
