// SPDX-License-Identifier: MIT
/* Every kind of work at once, on threads and streams that come and go. */

#include <sys/stat.h>
#include <time.h>

#include "checkpoint/checkpoint.h"
#include "rig/buffers.h"
#include "rig/heap.h"
#include "rig/spy.h"

#define SIZE (700 * KIB)
#define SMALL (40 * KIB)
#define LIMIT (14 * MIB)
#define BUFFERS 28
#define LEAST_ROUNDS 4 /* in each part of the run */
#define PARTS 10
#define MANY_STREAMS 100
#define REST_US 100000 /* between the rounds of a long soak */

/*
 * Pools grow to what the busiest moment needs, which may come late, and their records come 2 MiB at
 * a time. So memory has some slack. But a leak, however small, shows in every part of the run.
 */
#define HEAP_SLACK (8 * MIB)
#define RESIDENT_SLACK (32 * MIB)
#define HEAP_NOISE KIB

struct usage {
	size_t threads, descriptors, heap, resident;
};

static const struct checkpoint *checkpoint;
static unsigned char *bytes;
static unsigned int round_number;

static void load(cumoor_stream s)
{
	struct cumoor_part part = { 0 };
	struct cumoor_model *model;

	OK(cumoor_model_open("model.safetensors", &model));
	part.tensor = cumoor_model_tensor(model, 0);
	OK(cumoor_load(dev, &part, 1, NULL, NULL, s));
	cumoor_model_close(model);
	assert_holds(part.ptr, bytes, SIZE, s);
	release(part.ptr, s);
}

static void save(cumoor_stream s)
{
	const struct cumoor_save_options *options = OPTIONS(.shard_bytes = SIZE / 2);
	struct cumoor_request *request;

	if (round_number % 2) {
		OK(cumoor_save(dev, "f", checkpoint->entries, TENSORS, options, s));
	} else {
		OK(cumoor_save_async(dev, "f", checkpoint->entries, TENSORS, options, s, &request));
		OK(cumoor_request_wait(request, s));
	}
	OK(version_at("f") != 1);
}

static void spill(cumoor_stream s)
{
	struct cumoor_buffer *buffers[BUFFERS];

	for (size_t i = 0; i < BUFFERS; i++) {
		buffers[i] = new_buffer(SIZE);
		OK(cumoor_copy(dev, acquire(dev, buffers[i], CUMOOR_OVERWRITE, s), bytes + i, SIZE,
			       s));
		let_go(dev, buffers[i], CUMOOR_OVERWRITE, s);
	}
	for (size_t i = 0; i < BUFFERS; i++) {
		if (i % 4 == round_number % 4) {
			assert_holds(acquire(dev, buffers[i], CUMOOR_READ, s), bytes + i, SIZE, s);
			let_go(dev, buffers[i], CUMOOR_READ, s);
		}
		cumoor_buffer_unref(buffers[i]);
	}
}

static int duplicate(const struct cumoor_access *a, cumoor_stream s, void *data)
{
	return cumoor_copy(dev, a[1].ptr, a[0].ptr, SIZE, s);
}

static int fill(void *dst, size_t size, void *data)
{
	memcpy(dst, bytes, size);
	return 0;
}

static void run(cumoor_stream s)
{
	struct cumoor_buffer *source, *middle, *result = new_buffer(SIZE);
	struct cumoor_graph *graph;

	OK(cumoor_graph_create(&graph));
	OK(cumoor_buffer_from_callback(SIZE, fill, NULL, &source));
	OK(cumoor_graph_add_temporary(graph, SIZE, &middle));
	for (int i = 0; i < 2; i++) {
		struct cumoor_access accesses[] = { { i ? middle : source, CUMOOR_READ, NULL },
						    { i ? result : middle, CUMOOR_OVERWRITE,
						      NULL } };
		struct cumoor_task task = {
			sizeof(task), "copy", dev, duplicate, NULL, accesses, 2
		};

		OK(cumoor_graph_add(graph, &task, NULL));
	}
	OK(cumoor_graph_run(graph, dev, s));
	OK(cumoor_buffer_discard(result));
	OK(cumoor_graph_freeze(graph));
	OK(cumoor_graph_run(graph, dev, s));
	cumoor_graph_destroy(graph);
	assert_holds(acquire(dev, result, CUMOOR_READ, s), bytes, SIZE, s);
	let_go(dev, result, CUMOOR_READ, s);
	cumoor_buffer_unref(source);
	cumoor_buffer_unref(result);
}

/* Two ranks save the halves of an array's rows, and a column of both comes back. */
static void save_slices(cumoor_stream s)
{
	static const uint64_t shape[] = { 2, SMALL }, row[] = { 1, SMALL }, column[] = { 2, 1 };
	uint64_t start[] = { 0, 0 }, at = round_number % SMALL;
	struct cumoor_slice slice = { "z", "U8", shape, 2, start, row, .ptr = alloc(SMALL, s) };
	struct cumoor_model *model;
	char stamp[16];

	snprintf(stamp, sizeof(stamp), "%u", round_number);
	for (unsigned int rank = 0; rank < 2; rank++) {
		start[0] = rank;
		OK(cumoor_copy(dev, slice.ptr, bytes + rank, SMALL, s));
		OK(cumoor_save_slices(dev, "slices", &slice, 1,
				      OPTIONS(.rank = rank, .ranks = 2, .stamp = stamp), s));
	}
	OK(cumoor_save_commit("slices", stamp, 2));
	OK(cumoor_model_open("slices", &model));
	slice.start = (uint64_t[]){ 0, at };
	slice.count = column;
	OK(cumoor_load_slices(dev, model, &slice, 1, NULL, NULL, s));
	ck_assert(!cumoor_model_tensor(model, 0)->unchecked);
	cumoor_model_close(model);
	assert_holds(slice.ptr, bytes + at, 2, s);
	release(slice.ptr, s);
}

/* A stream of buffers takes turns in one slot, each on a stream that has not written it. */
static void move(cumoor_stream s)
{
	struct cumoor_buffer *buffers[3];
	cumoor_stream writer = new_stream(true);

	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
		buffers[i] = new_buffer(SMALL);
		OK(cumoor_copy(dev, acquire(dev, buffers[i], CUMOOR_OVERWRITE, writer), bytes + i,
			       SMALL, writer));
		let_go(dev, buffers[i], CUMOOR_OVERWRITE, writer);
		OK(cumoor_buffer_expect(buffers[i], 1 + i));
		if (i)
			OK(cumoor_evict(dev, buffers[i]));
	}
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
		OK(i ? cumoor_prefetch_over(dev, buffers[i], buffers[i - 1])
		     : cumoor_prefetch_after(dev, buffers[i], s));
		assert_holds(acquire(dev, buffers[i], CUMOOR_READ, s), bytes + i, SMALL, s);
		let_go(dev, buffers[i], CUMOOR_READ, s);
	}
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
		cumoor_buffer_unref(buffers[i]);
	OK(cumoor_stream_destroy(dev, writer));
}

/*
 * As a framework does, with blocks that are large enough to have places. It keeps to one stream,
 * since nothing that is freed there can go to another while a graph is being frozen.
 */
static void cache(void)
{
	static cumoor_stream s;

	s = s ? s : new_stream(true);
	OK(cumoor_place_set(round_number % 2 ? "given" : NULL));
	for (size_t i = 0; i < 2; i++) {
		void *block = alloc(MIB, s);

		OK(cumoor_copy(dev, block, bytes + i, SMALL, s));
		assert_holds(block, bytes + i, SMALL, s);
		OK(i ? cumoor_free(dev, block, CUMOOR_STREAM_ALL) : cumoor_free_cached(dev, block));
	}
}

static void cache_and_charge(cumoor_stream unused)
{
	struct cumoor_charge *charge;
	int err, tries = 0;

	cache();
	/* For a moment every page may have a block of another thread, and then none can go. */
	do
		err = cumoor_charge_create(CUMOOR_CHARGE_DEVICE, 0, "theirs", SMALL, &charge);
	while (err == -ENOMEM && ++tries < 100);
	OK(err);
	OK(cumoor_charge_set(charge, SMALL, SMALL));
	cumoor_charge_destroy(charge);
	OK(cumoor_trim(dev, LIMIT / 2));
}

static void suspend(cumoor_stream s)
{
	void *block;
	int err;

	OK(cumoor_tag_set("asleep"));
	block = alloc(2 * MIB, s);
	OK(cumoor_tag_set(NULL));
	OK(cumoor_copy(dev, block, bytes, SMALL, s));
	/* Another thread may be freezing its graph. */
	while ((err = cumoor_suspend(dev, "asleep", 0)) == -EBUSY)
		usleep(1000);
	OK(err);
	OK(cumoor_resume(dev, "asleep", UINT64_MAX));
	assert_holds(block, bytes, SMALL, s);
	release(block, s);
}

static void (*const jobs[])(cumoor_stream s) = {
	load, save, spill, run, save_slices, move, cache_and_charge, suspend
};

/* With no gate, nothing else may be at work meanwhile. */
static void recall(void)
{
	void *filler, *block;
	uint64_t moved;

	filler = alloc(LIMIT - 2 * MIB, NULL);
	block = alloc(2 * MIB, NULL);
	OK(cumoor_copy(dev, block, bytes, SMALL, NULL));
	release(filler, NULL);
	OK(cumoor_overflow_recall(dev, &moved));
	ck_assert(moved);
	assert_holds(block, bytes, SMALL, NULL);
	release(block, NULL);
}

/* Each job has each kind of stream in turn: unattached, attached, and the thread's own. */
static void *work(void *data)
{
	size_t job = (uintptr_t)data, kind = (job + round_number) % 3;
	cumoor_stream s = kind == 2 ? CUMOOR_STREAM_PER_THREAD : new_stream(kind);

	jobs[job](s);
	if (kind != 2)
		OK(cumoor_stream_destroy(dev, s));
	return NULL;
}

static void run_rounds(unsigned int seconds)
{
	time_t end = time(NULL) + seconds;

	for (int i = 0; i < affordable(LEAST_ROUNDS) || time(NULL) < end; i++, round_number++) {
		pthread_t threads[ARRAY_SIZE(jobs)];

		for (size_t job = 0; job < ARRAY_SIZE(jobs); job++)
			OK(pthread_create(&threads[job], NULL, work, (void *)job));
		for (size_t job = 0; job < ARRAY_SIZE(jobs); job++)
			OK(pthread_join(threads[job], NULL));
		if (round_number % LEAST_ROUNDS == 0)
			recall();
		usleep(seconds ? REST_US : 0);
	}
}

/* Streams get records of their own until there are enough to go round. */
static void use_many_streams(void)
{
	for (int i = 0; i < MANY_STREAMS; i++) {
		cumoor_stream s = new_stream(false);

		release(alloc(SIZE, s), s);
		OK(cumoor_stream_destroy(dev, s));
	}
}

static struct usage measure(void)
{
	const char *status = read_text("/proc/self/status");
	struct usage usage = {
		count_threads(""),
		count_descriptors(),
		heap_bytes(),
		strtoul(strstr(status, "VmRSS:") + 6, NULL, 10) * KIB,
	};

	if (soak_seconds())
		printf("after %5u rounds: %zu threads, %zu descriptors, %zu KiB of heap, %zu KiB resident\n",
		       round_number, usage.threads, usage.descriptors, usage.heap / KIB,
		       usage.resident / KIB);
	return usage;
}

/* The workers live through a soak, and the C library keeps what they free in a cache for each. */
TEST(the_heap_counts_what_is_held_and_nothing_that_was_freed)
{
	size_t before = heap_bytes();
	void *held[5] = { 0 };

	for (size_t size = 64; size <= KIB; size += 64) {
		OK(posix_memalign(&held[0], 64, size));
		held[1] = aligned_alloc(64, size);
		held[2] = malloc(size);
		held[3] = calloc(size, 1);
		held[4] = reallocarray(strdup("grows"), size, 1);
		ck_assert_uint_ge(heap_bytes(), before + ARRAY_SIZE(held) * size);
		for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
			ck_assert_ptr_nonnull(held[i]);
			free(held[i]);
		}
	}
	ck_assert_uint_eq(heap_bytes(), before);
}

TEST(threads_descriptors_and_memory_stay_flat)
{
	struct usage first, later;
	bool stood_still = false;
	uint64_t blocks;

	enter_scratch_in_memory();
	OK(mkdir("spill", 0700));
	configure("CUMOOR_SPILL_DIR", "spill");
	configure("CUMOOR_PINNED_LIMIT", "8M");
	configure("CUMOOR_IO_THREADS", "2");
	capture_log();
	configure("CUMOOR_OVERFLOW", "8M");
	start_with_limit("14M");
	bytes = random_bytes(SIZE + BUFFERS, 1);
	write_safetensors("model.safetensors",
			  "{'a':{'dtype':'U8','shape':[716800],'data_offsets':[0,716800]}}", bytes,
			  SIZE);
	checkpoint = checkpoint_new(1, 100 * KIB);
	use_many_streams();
	OK(cumoor_sync(dev, NULL));
	blocks = stats().blocks + pinned_stats().blocks;
	run_rounds(soak_seconds() / PARTS);
	first = later = measure();
	for (unsigned int i = 1; i < PARTS; i++) {
		size_t heap_before = later.heap;

		run_rounds(soak_seconds() / PARTS);
		later = measure();
		/* A worker, or a stream of `host`, may start late or still be ending. */
		ck_assert_uint_le(later.threads, first.threads + 2 + ARRAY_SIZE(jobs));
		ck_assert_uint_le(later.descriptors, first.descriptors + 4);
		ck_assert_uint_le(later.heap, first.heap + HEAP_SLACK);
		stood_still |= later.heap <= heap_before + HEAP_NOISE;
		ck_assert(sanitized() || later.resident <= first.resident + RESIDENT_SLACK);
		ck_assert_uint_eq(stats().blocks + pinned_stats().blocks, blocks);
	}
	ck_assert_msg(stood_still || sanitized(), "the heap grew all along, from %zu bytes to %zu",
		      first.heap, later.heap);
	ck_assert(moved(dev, CUMOOR_DEVICE_TO_FILE) > checkpoint->bytes * round_number ||
		  moved(NULL, CUMOOR_HOST_TO_FILE) > checkpoint->bytes * round_number);
}

/* Each attempt splits a record off the vacant addresses, and puts it back. */
TEST(allocations_that_fail_take_no_host_memory)
{
	size_t before;
	void *block;

	use_host();
	spy_install();
	start();
	alloc(2 * MIB, NULL);
	spy.page_create.fail_always = true;
	before = heap_bytes();
	for (int i = 0; i < affordable(50000); i++)
		FAILS(-EIO, "page_create", cumoor_alloc(dev, GIB, NULL, &block));
	ck_assert_uint_le(heap_bytes(), before + MIB);
}
