// SPDX-License-Identifier: MIT
/*
 * Heat flowing through a plate, solved by any number of MPI ranks. Each run goes on from the last
 * one's checkpoint, whatever number of ranks that had.
 *
 *	nvcc -ccbin mpicxx stencil.cu -o stencil -lcumoor	for a GPU
 *	mpicc -x c stencil.cu -o stencil -lcumoor		for the host platform
 *
 *	mpirun -n 2 ./stencil plate 100
 *	mpirun -n 3 ./stencil plate 100
 */

#include <cumoor.h>
#include <errno.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __CUDACC__
#define KERNEL __global__ static
#define FOR_EACH(i, n) \
	for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)
#define LAUNCH(kernel, ...) \
	(kernel<<<256, 256>>>(__VA_ARGS__), require(!cudaGetLastError(), "a launch failed"))
#else
#define KERNEL static
#define FOR_EACH(i, n) for (size_t i = 0; i < (n); i++)
#define LAUNCH(kernel, ...) (check(cumoor_sync(dev, NULL)), kernel(__VA_ARGS__))
#endif

static const uint64_t plate[2] = { 601, 503 };

static struct cumoor_device *dev;
static MPI_Comm grid;
static int rank, ranks;

/* This rank's part of the plate. In memory it has a border of ghost cells. */
static uint64_t start[2], count[2], strides[2];
static double *field, *next;
static double *outgoing, *incoming; /* one edge each, in pinned memory */
static uint64_t step;

static void require(bool condition, const char *otherwise)
{
	if (!condition) {
		fprintf(stderr, "rank %d: %s\n", rank, otherwise);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static void check(int err)
{
	require(!err, cumoor_error());
}

/* The plate begins with scattered temperatures, and what is around it stays at zero. */
KERNEL void begin(double *cells, size_t rows, size_t columns, size_t top, size_t left, bool warm)
{
	FOR_EACH(i, (rows + 2) * (columns + 2)) {
		size_t y = i / (columns + 2), x = i % (columns + 2);
		bool inside = y >= 1 && y <= rows && x >= 1 && x <= columns;

		cells[i] = warm && inside ? (double)((top + y) * (left + x) * 7919 % 1009) : 0;
	}
}

KERNEL void relax(double *to, const double *from, size_t rows, size_t columns)
{
	size_t width = columns + 2;

	FOR_EACH(n, rows * columns) {
		size_t i = (n / columns + 1) * width + n % columns + 1;

		to[i] = (from[i] + from[i - 1] + from[i + 1] + from[i - width] + from[i + width]) /
			5;
	}
}

KERNEL void copy_line(double *to, size_t to_step, const double *from, size_t from_step, size_t n)
{
	FOR_EACH(i, n)
		to[i * to_step] = from[i * from_step];
}

static double *first_cell(void)
{
	return field + strides[0] + 1;
}

/* Send one edge to the neighbour on that side, and get ghost cells from the opposite one. */
static void exchange(int dim, int side)
{
	size_t across = strides[dim], along = strides[1 - dim], n = count[1 - dim];
	double *low = first_cell(), *high = low + (count[dim] - 1) * across;
	int source, target;

	MPI_Cart_shift(grid, dim, side, &source, &target);
	LAUNCH(copy_line, outgoing, 1, side > 0 ? high : low, along, n);
	check(cumoor_sync(dev, NULL));
	MPI_Sendrecv(outgoing, (int)n, MPI_DOUBLE, target, 0, incoming, (int)n, MPI_DOUBLE, source,
		     0, grid, MPI_STATUS_IGNORE);
	if (source != MPI_PROC_NULL)
		LAUNCH(copy_line, side > 0 ? low - across : high + across, along, incoming, 1, n);
}

static void advance(void)
{
	double *old = field;

	for (int i = 0; i < 4; i++)
		exchange(i / 2, i % 2 ? 1 : -1);
	LAUNCH(relax, next, field, count[0], count[1]);
	field = next;
	next = old;
	step++;
}

/* The same description serves to save and to load. The strides leave out the ghost cells. */
static void describe(struct cumoor_slice state[2])
{
	memset(state, 0, 2 * sizeof(*state));
	state[0].name = "temperature";
	state[0].dtype = "F64";
	state[0].shape = plate;
	state[0].dims = 2;
	state[0].start = start;
	state[0].count = count;
	state[0].strides = strides;
	state[0].ptr = first_cell();
	state[1].name = "step";
	state[1].dtype = "U64";
	state[1].ptr = &step;
}

/* Only -ENOENT means that there is no checkpoint yet. A damaged one must not be saved over. */
static void restart(const char *folder)
{
	struct cumoor_slice state[2];
	struct cumoor_model *model;
	int err = cumoor_model_open(folder, &model);

	if (err == -ENOENT)
		return;
	check(err);
	describe(state);
	check(cumoor_load_slices(dev, model, state, 2, NULL, NULL, NULL));
	cumoor_model_close(model);
}

static void save(const char *folder)
{
	struct cumoor_save_options options;
	struct cumoor_slice state[2];
	char stamp[24];

	snprintf(stamp, sizeof(stamp), "%llu", (unsigned long long)step);
	memset(&options, 0, sizeof(options));
	options.struct_size = sizeof(options);
	options.rank = rank;
	options.ranks = ranks;
	options.stamp = stamp;
	describe(state);
	/* All ranks know the step, so only the first saves it. */
	check(cumoor_save_slices(dev, folder, state, rank ? 1 : 2, &options, NULL));
	MPI_Barrier(grid);
	if (!rank)
		check(cumoor_save_commit(folder, stamp, ranks));
}

static void divide_plate(void)
{
	int sizes[2] = { 0, 0 }, periodic[2] = { 0, 0 }, place[2];

	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Dims_create(ranks, 2, sizes);
	MPI_Cart_create(MPI_COMM_WORLD, 2, sizes, periodic, 0, &grid);
	MPI_Cart_coords(grid, rank, 2, place);
	for (int i = 0; i < 2; i++) {
		start[i] = plate[i] * place[i] / sizes[i];
		count[i] = plate[i] * (place[i] + 1) / sizes[i] - start[i];
		require(count[i] > 0, "there are too many ranks for the plate");
	}
	strides[0] = count[1] + 2;
	strides[1] = 1;
}

static void open_device(void)
{
	struct cumoor_device_info device;
	struct cumoor_system_info system;
	struct cumoor_rank_info info;

	device.struct_size = sizeof(device);
	system.struct_size = sizeof(system);
	info.struct_size = sizeof(info);
	check(cumoor_rank_info(&info));
	check(cumoor_device_get(info.device, &dev));
	check(cumoor_device_info(info.device, &device));
	check(cumoor_system_info(&system));
#ifdef __CUDACC__
	require(!strcmp(system.platform, "cuda") && !cudaSetDevice(device.ordinal),
		"this build needs a GPU");
#else
	require(!strcmp(system.platform, "host"), "this build needs CUMOOR_PLATFORM=host");
#endif
}

static void allocate(void)
{
	size_t bytes = (count[0] + 2) * strides[0] * sizeof(double);
	size_t edge = (count[0] + count[1]) * sizeof(double);

	check(cumoor_alloc(dev, bytes, NULL, (void **)&field));
	check(cumoor_alloc(dev, bytes, NULL, (void **)&next));
	check(cumoor_pinned_alloc_near(dev, edge, (void **)&outgoing));
	check(cumoor_pinned_alloc_near(dev, edge, (void **)&incoming));
	LAUNCH(begin, field, count[0], count[1], start[0], start[1], true);
	LAUNCH(begin, next, count[0], count[1], start[0], start[1], false);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	divide_plate();
	require(argc == 3, "usage: stencil FOLDER STEPS");
	open_device();
	allocate();
	restart(argv[1]);
	for (long left = strtol(argv[2], NULL, 10); left > 0; left--)
		advance();
	save(argv[1]);
	if (!rank)
		printf("%d ranks saved step %llu\n", ranks, (unsigned long long)step);
	check(cumoor_free(dev, field, NULL));
	check(cumoor_free(dev, next, NULL));
	check(cumoor_pinned_free(outgoing));
	check(cumoor_pinned_free(incoming));
	MPI_Finalize();
	return 0;
}
