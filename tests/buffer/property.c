// SPDX-License-Identifier: MIT
/*
 * Random accesses from several threads, streams and devices, under tight limits. The model is two
 * numbers for each buffer, one for each half, changed in the order in which acquires succeed.
 */

#include <signal.h>
#include <sys/wait.h>

#include "rig/buffers.h"
#include "rig/files.h"
#include "rig/spy.h"

#define THREADS 3
#define STREAMS 3
#define SHARED 20
#define STEPS 700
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

static void access_some(struct actor *actor)
{
	static const enum cumoor_mode modes[] = {
		CUMOOR_READ,  CUMOOR_READ,	 CUMOOR_READ,
		CUMOOR_WRITE, CUMOOR_READ_WRITE, CUMOOR_OVERWRITE
	};
	unsigned int place = draw(actor, 5), count = 1 + draw(actor, MOST);
	struct cumoor_device *where = place < 4 ? devices[place % 2] : NULL;
	cumoor_stream s = actor->streams[place % 2][draw(actor, STREAMS)];
	struct cumoor_access chosen[MOST];
	struct model *of[MOST];

	for (unsigned int i = 0; i < count; i++) {
		of[i] = draw(actor, 8) ? &models[draw(actor, SHARED)] : &actor->own;
		chosen[i] = (struct cumoor_access){ of[i]->buffer, modes[draw(actor, 6)], NULL };
	}
	accesses++;
	if (tolerated(cumoor_acquire(where, chosen, count, s)))
		return;
	for (unsigned int i = 0; i < count; i++)
		work(actor, where, s, of[i], &chosen[i]);
	OK(cumoor_release(where, chosen, count, s));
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
		OK(cumoor_buffer_wrap(NULL, memcpy(random_bytes(2 * half, 1), sevens, 2 * half),
				      2 * half, NULL, &model->buffer));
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

static void *act(void *data)
{
	struct actor *actor = data;

	for (int step = 0; step < STEPS && !damage_seen(); step++) {
		unsigned int roll = draw(actor, 100), place = draw(actor, 3);

		if (roll < 3) {
			cumoor_buffer_unref(actor->own.buffer);
			model_init(&actor->own, draw(actor, 2), random_half(actor));
		} else if (roll < 6) {
			squeeze(actor);
		} else if (roll < 20) {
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
		model_init(&models[i], i < 3 ? 2 : i % 2, random_half(&actors[0]));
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
	ck_assert(!stats().used_bytes && !pinned_stats().used_bytes);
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

/* Under ThreadSanitizer this prints the races that it is meant to have. */
static void run_without_waits(void)
{
	ck_assert(freopen("/dev/null", "w", stderr));
	spy_install();
	spy.drop_waits = true;
	run_actors(21);
	_exit(damage_seen() ? 42 : 0);
}

TEST(without_the_event_wait_they_do_not)
{
	int status = run_in_child(run_without_waits);

	ck_assert_msg(WIFEXITED(status) ? WEXITSTATUS(status) == 42 : WTERMSIG(status) == SIGSEGV,
		      "status %#x", status);
}
