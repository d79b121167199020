// SPDX-License-Identifier: MIT
/* The part of `cumoor bench graph` that multiplies matrices of four times the device's limit. */

#include <math.h>
#include <string.h>

#include "bench/kernel.h"

#define SIDE 8 /* tiles */
#define TILES ((size_t)SIDE * SIDE)
#define RESIDENT (3 * TILES / 4)

struct product {
	struct cumoor_device *dev;
	struct cumoor_graph *graph;
	struct cumoor_buffer *a[TILES], *b[TILES], *c[TILES];
	int n;	     /* of a tile */
	size_t size; /* likewise */
	float *tile; /* what each of A's and B's holds */
	uint64_t moved;
};

static int multiply(const struct cumoor_access *tiles, cumoor_stream s, void *data)
{
	launch_product(tiles[0].ptr, tiles[1].ptr, tiles[2].ptr, ((struct product *)data)->n,
		       tiles[0].mode != CUMOOR_OVERWRITE, s);
	return 0;
}

static struct cumoor_buffer *tile_new(const struct product *product, bool filled)
{
	struct cumoor_access access = { .mode = CUMOOR_OVERWRITE };

	check(cumoor_buffer_create(product->size, &access.buffer));
	if (!filled)
		return access.buffer;
	check(cumoor_acquire(NULL, &access, 1, NULL));
	memcpy(access.ptr, product->tile, product->size);
	check(cumoor_release(NULL, &access, 1, NULL));
	return access.buffer;
}

static void build(struct product *product)
{
	uint64_t state = 1;

	product->tile = allocate(product->size, 1);
	for (size_t i = 0; i < product->size / sizeof(float); i++)
		product->tile[i] = (float)(random_next(&state) >> 40) / (1 << 24);
	for (size_t i = 0; i < TILES; i++) {
		product->a[i] = tile_new(product, true);
		product->b[i] = tile_new(product, true);
		product->c[i] = tile_new(product, false);
	}
	check(cumoor_graph_create(&product->graph));
	for (size_t step = 0; step < TILES * SIDE; step++) {
		size_t i = step / TILES, j = step / SIDE % SIDE, k = step % SIDE;
		struct cumoor_access tiles[] = {
			{ product->c[i * SIDE + j], k ? CUMOOR_READ_WRITE : CUMOOR_OVERWRITE,
			  NULL },
			{ product->a[i * SIDE + k], CUMOOR_READ, NULL },
			{ product->b[k * SIDE + j], CUMOOR_READ, NULL },
		};
		struct cumoor_task task = { sizeof(task), "gemm", product->dev, multiply, product,
					    tiles,	  3 };

		check(cumoor_graph_add(product->graph, &task, NULL));
	}
}

/* Every tile of C is SIDE times the square of the one tile, so its first element is known. */
static void collect(const struct product *product)
{
	double expected = 0;

	for (size_t i = 0; i < TILES; i++)
		check(cumoor_prefetch(NULL, product->c[i]));
	for (int k = 0; k < product->n; k++)
		expected += SIDE * (double)product->tile[(size_t)k * product->n] * product->tile[k];
	for (size_t i = 0; i < TILES; i++) {
		struct cumoor_access access = { product->c[i], CUMOOR_READ, NULL };

		check(cumoor_acquire(NULL, &access, 1, NULL));
		if (!(fabs(*(float *)access.ptr - expected) < expected * 1e-3))
			die("tile %zu of the product is wrong", i);
		check(cumoor_release(NULL, &access, 1, NULL));
	}
}

static uint64_t moved(struct cumoor_device *dev)
{
	struct cumoor_stats stats = stats_of(dev);

	return stats.traffic[CUMOOR_HOST_TO_DEVICE].bytes +
	       stats.traffic[CUMOOR_DEVICE_TO_HOST].bytes;
}

/* From all of A and B on the host alone, to all of C there. */
static double time_product(void *data)
{
	struct product *product = data;
	double seconds;
	uint64_t before;
	void *all;

	for (size_t i = 0; i < TILES; i++)
		check(cumoor_buffer_discard(product->c[i]));
	check(cumoor_alloc(product->dev, RESIDENT * product->size, NULL, &all));
	check(cumoor_free(product->dev, all, NULL));
	check(cumoor_sync(product->dev, NULL));
	before = moved(product->dev);
	seconds = seconds_now();
	check(cumoor_graph_run(product->graph, product->dev, NULL));
	collect(product);
	seconds = seconds_now() - seconds;
	product->moved = moved(product->dev) - before;
	return seconds;
}

/* The same multiplications, on tiles that stay on the device. */
static double time_compute(void *data)
{
	const struct product *product = data;
	struct cumoor_access tiles[] = { { product->c[0], CUMOOR_OVERWRITE, NULL },
					 { product->a[0], CUMOOR_READ, NULL },
					 { product->b[0], CUMOOR_READ, NULL } };
	double start;

	check(cumoor_acquire(product->dev, tiles, 3, NULL));
	check(cumoor_sync(product->dev, NULL));
	start = seconds_now();
	for (size_t step = 0; step < TILES * SIDE; step++)
		launch_product(tiles[0].ptr, tiles[1].ptr, tiles[2].ptr, product->n, step % SIDE,
			       NULL);
	check(cumoor_release(product->dev, tiles, 3, NULL));
	check(cumoor_sync(product->dev, NULL));
	return seconds_now() - start;
}

static void report(struct bench *bench, struct product *product, double link)
{
	double compute = bench_median(bench, time_compute, product), seconds;
	double least = (double)(2 * TILES * product->size) / 1e9 / link;

	time_product(product);
	seconds = bench_median(bench, time_product, product);
	bench_section(bench, "matmul");
	bench_result(bench, "compute_s", "the multiplications alone", compute, "s");
	bench_result(bench, "least_transfer_s", "A and B over the link, once", least, "s");
	bench_result(bench, "graph_s", "the graph, at four times the limit", seconds, "s");
	bench_result(bench, "ratio", "  against the larger of those",
		     seconds / fmax(compute, least), "times");
	bench_result(bench, "moved_gb", "  moved", (double)product->moved / 1e9, "GB");
	check(cumoor_graph_set(product->graph, CUMOOR_GRAPH_LRU, true));
	bench_result(bench, "lru_s", "evicting the least recently used",
		     bench_median(bench, time_product, product), "s");
	bench_result(bench, "lru_moved_gb", "  moved", (double)product->moved / 1e9, "GB");
}

void measure_matmul(struct bench *bench)
{
	size_t limit = larger(bench->size, 3 * MIB);
	struct product product = { .dev = bench->dev, .n = 128 };
	double link;

	if (!product_load()) {
		complain("no libcublas.so.13 or .12 was found, so the matrix product is left out");
		return;
	}
	while (RESIDENT * sizeof(float) * 4 * product.n * product.n <= limit)
		product.n *= 2;
	product.size = sizeof(float) * product.n * product.n;
	link = bench_link_rate(bench, true);
	check(cumoor_trim(bench->dev, 0));
	check(cumoor_limit_set(bench->dev, larger(RESIDENT * product.size, 4 * MIB)));
	build(&product);
	report(bench, &product, link);
	cumoor_graph_destroy(product.graph);
	for (size_t i = 0; i < TILES; i++) {
		cumoor_buffer_unref(product.a[i]);
		cumoor_buffer_unref(product.b[i]);
		cumoor_buffer_unref(product.c[i]);
	}
	free(product.tile);
}
