// SPDX-License-Identifier: MIT
/*
 * Random accesses from several threads, streams and devices, under tight limits. The model is two
 * numbers for each buffer, one for each half, changed in the order in which acquires succeed.
 */

#include "rig/buffers.h"
#include "rig/files.h"
#include "rig/heap.h"
#include "rig/spy.h"

#define THREADS 3
#define STREAMS 3
#define SHARED 20
#define STEPS 500
#define MOST 3 /* in one acquire */

static const struct {
	const char *name, *value;
} variants[] = {
	{ "CUMOOR_PEER", "copy" },  { "CUMOOR_PEER", "off" },	{ "CUMOOR_PEER", "share" },
	{ "CUMOOR_POOL", "plain" }, { "CUMOOR_IO", "threads" },
};

struct model {
	struct cumoor_buffer *buffer;
	size_t half;
	uint32_t values[2];
};

struct actor {
	pthread_t thread;
	uint64_t seed;
	cumoor_stream streams[2][STREAMS]; /* the last is the legacy stream */
	struct model own;
};

static struct cumoor_device *devices[2];
static struct model models[SHARED];
static atomic_uint next_value, refusals, accesses;
static bool failing; /* driver calls fail at random */

static unsigned int draw(struct actor *actor, size_t below)
{
	return random_next(&actor->seed) % below;
}

static bool tolerated(int err)
{
	refusals += err != 0;
	if (err != -ENOMEM && !(failing && err == -EIO))
		OK(err);
	return err;
}

static void work(struct actor *actor, struct cumoor_device *where, cumoor_stream s,
		 struct model *model, const struct cumoor_access *access)
{
	unsigned int chosen = draw(actor, 2);

	kernel_device = where;
	if (where && !draw(actor, 4))
		delay(draw(actor, 1000), s);
	for (unsigned int i = 0; i < 2; i++) {
		char *half = (char *)access->ptr + i * model->half;

		if (access->mode & CUMOOR_READ)
			inspect_on(where, half, model->half, model->values[i], s);
		if (access->mode == CUMOOR_OVERWRITE ||
		    (access->mode & CUMOOR_WRITE && i == chosen))
			paint_on(where, half, model->half, model->values[i] = ++next_value, s);
	}
}

static enum cumoor_mode random_mode(struct actor *actor)
{
	static const enum cumoor_mode writes[] = { CUMOOR_WRITE, CUMOOR_READ_WRITE,
						   CUMOOR_OVERWRITE };

	return draw(actor, 2) ? CUMOOR_READ : writes[draw(actor, 3)];
}

static void access_some(struct actor *actor)
{
	unsigned int place = draw(actor, 5), count = 1 + draw(actor, MOST);
	struct cumoor_device *where = place < 4 ? devices[place % 2] : NULL;
	cumoor_stream s = actor->streams[place % 2][draw(actor, STREAMS)];
	struct cumoor_access chosen[MOST];
	struct model *of[MOST];

	for (unsigned int i = 0; i < count; i++) {
		of[i] = draw(actor, 8) ? &models[draw(actor, SHARED)] : &actor->own;
		chosen[i] = (struct cumoor_access){ of[i]->buffer, random_mode(actor), NULL };
	}
	accesses++;
	if (tolerated(cumoor_acquire(where, chosen, count, s)))
		return;
	for (unsigned int i = 0; i < count; i++)
		work(actor, where, s, of[i], &chosen[i]);
	OK(cumoor_release(where, chosen, count, s));
}

struct errand {
	struct actor *actor;
	struct cumoor_device *where;
	struct model *of[2];
};

static int run_errand(const struct cumoor_access *both, cumoor_stream s, void *data)
{
	struct errand *errand = data;

	for (int i = 0; i < 2; i++)
		work(errand->actor, errand->where, s, errand->of[i], &both[i]);
	return 0;
}

/* A graph skips waits that its edges imply, which must not include other threads' accesses. */
static void access_by_graph(struct actor *actor)
{
	unsigned int first = draw(actor, SHARED - 5);
	struct cumoor_graph *graph;
	struct errand errands[8];

	OK(cumoor_graph_create(&graph));
	for (struct errand *errand = errands; errand < errands + ARRAY_SIZE(errands); errand++) {
		struct cumoor_access both[2];
		struct cumoor_task task = { sizeof(task), "errand", NULL, run_errand,
					    errand,	  both,	    2 };

		errand->actor = actor;
		errand->where = task.dev = draw(actor, 8) ? devices[!draw(actor, 4)] : NULL;
		for (int i = 0; i < 2; i++) {
			errand->of[i] = &models[first + draw(actor, 5)];
			both[i] = (struct cumoor_access){ errand->of[i]->buffer, random_mode(actor),
							  NULL };
		}
		OK(cumoor_graph_add(graph, &task, NULL));
	}
	for (int i = 0; i < 2; i++)
		tolerated(cumoor_graph_run(graph, devices[i],
					   actor->streams[i][draw(actor, STREAMS)]));
	cumoor_graph_destroy(graph);
}

/* Pageable memory, pinned memory, or a block of either device. */
static void wrap_sevens(struct model *model, unsigned int kind)
{
	struct cumoor_device *where = kind >= 2 ? devices[kind - 2] : NULL;
	size_t size = 2 * model->half;
	void *memory = kind ? NULL : random_bytes(size, 1);

	while (!memory && (where ? cumoor_alloc(where, size, NULL, &memory)
				 : cumoor_pinned_alloc(-1, size, &memory)))
		ck_assert(failing);
	paint_on(where, memory, size, 7, NULL);
	while (cumoor_buffer_wrap(where, memory, size, NULL, &model->buffer))
		ck_assert(failing);
}

static int fill_with_sevens(void *dst, size_t size, void *data)
{
	paint_here(dst, size, 7);
	return 0;
}

static void model_init(struct model *model, unsigned int kind, size_t half)
{
	static void *sevens;
	static int fd;

	if (!sevens) {
		paint_here(sevens = random_bytes(2 * MIB, 1), 2 * MIB, 7);
		fd = open_data(sevens, 2 * MIB);
	}
	*model = (struct model){ .half = half, .values = { 7, 7 } };
	if (kind == 0)
		OK(cumoor_buffer_from_callback(2 * half, fill_with_sevens, NULL, &model->buffer));
	else if (kind == 1)
		OK(cumoor_buffer_from_file(fd, 0, 2 * half, &model->buffer));
	else
		wrap_sevens(model, kind - 2);
}

static size_t random_half(struct actor *actor)
{
	return 256 * (size_t)(1 + draw(actor, draw(actor, 4) ? 4096 : 64));
}

static void squeeze(struct actor *actor)
{
	unsigned int which = draw(actor, 2);
	cumoor_stream s = actor->streams[which][0];
	void *block;

	if (tolerated(cumoor_alloc(devices[which], 2 * MIB, s, &block)))
		return;
	paint_on(devices[which], block, 2 * MIB, 0xbad, s);
	OK(cumoor_free(devices[which], block, s));
}

/* Only to those that wrap nothing, since the wrapped blocks are counted at the end. */
static void advise(struct actor *actor)
{
	struct cumoor_device *where = devices[draw(actor, 2)];
	struct cumoor_buffer *spent = models[5 * draw(actor, SHARED / 5) + 1].buffer;
	struct cumoor_buffer *next = models[5 * draw(actor, SHARED / 5) + 2].buffer;
	int err;

	OK(cumoor_buffer_expect(next, draw(actor, 4) ? draw(actor, 3) : CUMOOR_NEVER));
	err = draw(actor, 3) ? cumoor_prefetch_over(where, next, spent)
			     : cumoor_evict(draw(actor, 2) ? where : NULL, spent);
	if (err != -EBUSY)
		tolerated(err);
	tolerated(cumoor_prefetch_after(where, spent, actor->streams[where != dev][0]));
}

static void *act(void *data)
{
	struct actor *actor = data;

	for (int step = 0; step < affordable(STEPS) && !damage_seen(); step++) {
		unsigned int roll = draw(actor, 100), place = draw(actor, 3);

		if (roll < 3) {
			cumoor_buffer_unref(actor->own.buffer);
			model_init(&actor->own, draw(actor, 2), random_half(actor));
		} else if (roll < 6) {
			squeeze(actor);
		} else if (roll < 9) {
			access_by_graph(actor);
		} else if (roll < 15) {
			advise(actor);
		} else if (roll < 25) {
			tolerated(cumoor_prefetch(place < 2 ? devices[place] : NULL,
						  models[draw(actor, SHARED)].buffer));
		} else {
			access_some(actor);
		}
	}
	cumoor_buffer_unref(actor->own.buffer);
	for (int i = 0; i < 2 * STREAMS; i++)
		OK(cumoor_sync(devices[i % 2], actor->streams[i % 2][i / 2]));
	return NULL;
}

static void actor_init(struct actor *actor, uint64_t seed)
{
	*actor = (struct actor){ .seed = seed };
	for (int i = 0; i < 2; i++) {
		while (cumoor_stream_create(devices[i], &actor->streams[i][0]) ||
		       cumoor_stream_create(devices[i], &actor->streams[i][1]))
			ck_assert(failing);
		OK(cumoor_stream_attach(devices[i], actor->streams[i][0]));
	}
	model_init(&actor->own, 0, MIB);
}

static void run_actors(uint64_t seed)
{
	struct actor actors[THREADS];

	seed = configure_seed(seed);
	enter_scratch();
	capture_log();
	configure("CUMOOR_SPILL_DIR", ".");
	configure("CUMOOR_DEVICE_LIMIT", "12M");
	configure("CUMOOR_PINNED_LIMIT", "10M");
	devices[1] = start_two_devices();
	devices[0] = dev;
	kernels_load();
	for (int i = 0; i < THREADS; i++)
		actor_init(&actors[i], seed * THREADS + i);
	for (int i = 0; i < SHARED; i++)
		model_init(&models[i], i % 5 == 0 ? 2 + i / 5 : i % 2,
			   i % 5 == 1 || i % 5 == 2 ? 384 * KIB : random_half(&actors[0]));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_create(&actors[i].thread, NULL, act, &actors[i]));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(actors[i].thread, NULL));
}

static void assert_as_modelled(void)
{
	for (struct model *model = models; model < models + SHARED; model++) {
		struct cumoor_access access = { model->buffer, CUMOOR_READ, NULL };

		while (tolerated(cumoor_acquire(NULL, &access, 1, NULL)))
			ck_assert(failing);
		inspect_here(access.ptr, model->half, model->values[0]);
		inspect_here((char *)access.ptr + model->half, model->half, model->values[1]);
		OK(cumoor_release(NULL, &access, 1, NULL));
		cumoor_buffer_unref(model->buffer);
	}
	ck_assert_msg(!damage_seen(), "a buffer differed from the model");
	ck_assert(stats().blocks == 1 && pinned_stats().blocks == 1); /* the wrapped ones */
	ck_assert(moved(dev, CUMOOR_DEVICE_TO_HOST) && moved(NULL, CUMOOR_HOST_TO_FILE));
}

TEST_LOOP(buffers_behave_as_the_sequential_model, ARRAY_SIZE(variants))
{
	configure(variants[_i].name, variants[_i].value);
	run_actors(1 + _i);
	assert_as_modelled();
	ck_assert_uint_lt(refusals, accesses / 10);
}

TEST(also_when_driver_calls_fail_at_random)
{
	use_host();
	configure("CUMOOR_HOST_FAIL", "60");
	failing = true;
	run_actors(11);
	assert_as_modelled();
	ck_assert_uint_gt(refusals, 0);
}

TEST(without_the_event_wait_they_do_not)
{
	assert_damage_without_waits(run_actors, 21);
}
