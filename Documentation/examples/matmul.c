// SPDX-License-Identifier: MIT
/* C = A B in tiles, for matrices that together take four times the device's limit. */

#include "blas.h"

#define SIDE 8 /* tiles */

static struct cumoor_device *dev;
static struct cumoor_buffer *a[SIDE][SIDE], *b[SIDE][SIDE], *c[SIDE][SIDE];
static int n; /* rows of a tile */

/* Small whole numbers, so that every sum is exact. */
static double element(int salt, int row, int column)
{
	return (row * 7 + column * 3 + salt) % 11 - 5;
}

static struct cumoor_buffer *input_tile(int salt, int i, int j)
{
	struct cumoor_buffer *tile;
	double *values;

	check(cumoor_buffer_create(sizeof(double) * n * n, &tile));
	values = host_acquire(tile, CUMOOR_OVERWRITE);
	for (int at = 0; at < n * n; at++)
		values[at] = element(salt, i * n + at % n, j * n + at / n);
	host_release(tile, CUMOOR_OVERWRITE);
	return tile;
}

static int multiply(const struct cumoor_access *tiles, cumoor_stream s, void *data)
{
	struct blas_call call = {
		(double *)tiles[0].ptr,
		(double *)tiles[1].ptr,
		(double *)tiles[2].ptr,
		n,
		n,
		n,
		false,
		false,
		1,
		tiles[0].mode == CUMOOR_OVERWRITE ? 0.0 : 1.0,
	};

	return blas(dev, call, s);
}

static void add_tasks(struct cumoor_graph *graph, int i, int j)
{
	check(cumoor_buffer_create(sizeof(double) * n * n, &c[i][j]));
	for (int k = 0; k < SIDE; k++) {
		struct cumoor_access tiles[] = {
			{ c[i][j], k ? CUMOOR_READ_WRITE : CUMOOR_OVERWRITE, NULL },
			{ a[i][k], CUMOOR_READ, NULL },
			{ b[k][j], CUMOOR_READ, NULL },
		};
		struct cumoor_task task = {
			sizeof(task), "multiply", dev, multiply, NULL, tiles, 3
		};

		check(cumoor_graph_add(graph, &task, NULL));
	}
}

/* Its diagonal. */
static bool tile_is_right(int i, int j)
{
	const double *values = host_acquire(c[i][j], CUMOOR_READ);
	bool right = true;

	for (int at = 0; at < n; at++) {
		double sum = 0;

		for (int k = 0; k < SIDE * n; k++)
			sum += element(0, i * n + at, k) * element(1, k, j * n + at);
		right &= values[at * n + at] == sum;
	}
	host_release(c[i][j], CUMOOR_READ);
	return right;
}

int main(void)
{
	char total[CUMOOR_SIZE_TEXT], peak[CUMOOR_SIZE_TEXT];
	struct cumoor_graph *graph;
	struct cumoor_stats stats;
	size_t bytes;
	int wrong = 0;

	check(cumoor_device_get(0, &dev));
	n = on_gpu(dev) ? 512 : 96;
	bytes = sizeof(double) * n * n * SIDE * SIDE * 3;
	check(cumoor_limit_set(dev, bytes / 4));
	for (int at = 0; at < SIDE * SIDE; at++) {
		a[at / SIDE][at % SIDE] = input_tile(0, at / SIDE, at % SIDE);
		b[at / SIDE][at % SIDE] = input_tile(1, at / SIDE, at % SIDE);
	}

	check(cumoor_graph_create(&graph));
	for (int at = 0; at < SIDE * SIDE; at++)
		add_tasks(graph, at / SIDE, at % SIDE);
	check(cumoor_graph_run(graph, dev, NULL));
	cumoor_graph_destroy(graph);

	for (int at = 0; at < SIDE * SIDE; at++)
		wrong += !tile_is_right(at / SIDE, at % SIDE);
	stats.struct_size = sizeof(stats);
	check(cumoor_stats_get(dev, &stats));
	printf("%s of matrices in %s of device memory: %d wrong tiles\n",
	       cumoor_size_format(bytes, total),
	       cumoor_size_format(stats.peak_reserved_bytes, peak), wrong);
	return wrong != 0;
}
