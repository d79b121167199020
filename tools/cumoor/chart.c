// SPDX-License-Identifier: MIT
#include "chart.h"

#include <math.h>

#define WIDTH 960
#define HEIGHT 360
#define LEFT 84
#define RIGHT 36
#define TOP 24
#define BOTTOM 48
#define COLUMNS (WIDTH - LEFT - RIGHT)

struct chart {
	FILE *out;
	const struct sample *samples;
	size_t count;
	double first_x, span_x, top_y;
};

static double place_x(const struct chart *chart, double x)
{
	return LEFT + (x - chart->first_x) / chart->span_x * COLUMNS;
}

static double place_y(const struct chart *chart, uint64_t bytes)
{
	return HEIGHT - BOTTOM - (double)bytes / chart->top_y * (HEIGHT - TOP - BOTTOM);
}

/* Each column of pixels shows its highest value and then its last, so no peak is lost. */
static void write_area(const struct chart *chart, bool reserved)
{
	fprintf(chart->out, "<path class=\"%s\" d=\"M%d %d", reserved ? "reserved" : "used", LEFT,
		HEIGHT - BOTTOM);
	for (size_t i = 0; i < chart->count;) {
		int column = (int)place_x(chart, chart->samples[i].x);
		uint64_t most = 0, last = 0;

		for (; i < chart->count && (int)place_x(chart, chart->samples[i].x) <= column;
		     i++) {
			last = reserved ? chart->samples[i].reserved : chart->samples[i].used;
			most = larger(most, last);
		}
		fprintf(chart->out, "H%dV%.1fh1V%.1f", column, place_y(chart, most),
			place_y(chart, last));
	}
	fprintf(chart->out, "H%dV%dZ\"/>\n", WIDTH - RIGHT + 1, HEIGHT - BOTTOM);
}

static void write_size_axis(struct chart *chart)
{
	uint64_t most = 1, step = 1;

	for (size_t i = 0; i < chart->count; i++)
		most = larger(most, larger(chart->samples[i].used, chart->samples[i].reserved));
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

static void write_time_axis(const struct chart *chart, const char *unit)
{
	double step = pow(10, floor(log10(chart->span_x / 2)));

	if (chart->span_x / step > 10)
		step *= 2;
	for (int i = 0; i * step <= chart->span_x; i++)
		fprintf(chart->out,
			"<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%.10g</text>\n",
			place_x(chart, chart->first_x + i * step), HEIGHT - BOTTOM + 18, i * step);
	fprintf(chart->out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
		LEFT + COLUMNS / 2, HEIGHT - 8, unit);
}

void chart_write(FILE *out, const struct sample *samples, size_t count, const struct sample *peak,
		 const char *unit)
{
	struct chart chart = {
		out, samples, count, samples->x, samples[count - 1].x - samples->x, 1
	};

	if (chart.span_x < 1e-9)
		chart.span_x = 2;
	fprintf(out,
		"<svg viewBox=\"0 0 %d %d\" role=\"img\" "
		"aria-label=\"Used and reserved memory over time\">\n",
		WIDTH, HEIGHT);
	write_size_axis(&chart);
	write_time_axis(&chart, unit);
	write_area(&chart, true);
	write_area(&chart, false);
	fprintf(out,
		"<path class=\"peak\" d=\"M%.1f %dV%d\"/>"
		"<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">peak</text>\n</svg>\n",
		place_x(&chart, peak->x), TOP - 4, HEIGHT - BOTTOM, place_x(&chart, peak->x),
		TOP - 9);
}
