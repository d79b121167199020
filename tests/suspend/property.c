// SPDX-License-Identifier: MIT
/* Random allocations, frees, suspends and resumes, against a model; and beside busy threads. */

#include "rig/heap.h"
#include "rig/kernel.h"
#include "rig/spy.h"

#define BLOCKS 24
#define STREAMS 3
#define THREADS 2

static const char *const tags[] = { "", "weights", "cache" };

struct entry {
	void *ptr;
	size_t size, tag;
	uint32_t value;
	cumoor_stream stream;
	bool suspended, discarded;
};

static struct entry entries[BLOCKS];
static cumoor_stream streams[STREAMS];
static struct cumoor_pool *pool;

static size_t random_size(uint64_t *state)
{
	static const size_t most[] = { 4 * KIB, MIB, 5 * MIB };

	return 256 + random_next(state) % most[random_next(state) % ARRAY_SIZE(most)];
}

static void entry_alloc(struct entry *entry, uint64_t *state)
{
	int err;

	*entry = (struct entry){ .size = random_size(state) };
	entry->tag = random_next(state) % ARRAY_SIZE(tags);
	entry->value = random_next(state);
	entry->stream = streams[random_next(state) % STREAMS];
	OK(cumoor_tag_set(tags[entry->tag]));
	if (random_next(state) % 4)
		err = cumoor_alloc(dev, entry->size, entry->stream, &entry->ptr);
	else
		err = cumoor_pool_alloc(pool, entry->size, entry->stream, &entry->ptr);
	ck_assert(!err || err == -ENOMEM);
	if (!err)
		paint(entry->ptr, entry->size, entry->value, entry->stream);
}

static void entry_free(struct entry *entry, bool cached)
{
	if (!entry->suspended)
		inspect(entry->ptr, entry->size, entry->value, entry->stream);
	OK(cached ? cumoor_free_cached(dev, entry->ptr)
		  : cumoor_free(dev, entry->ptr, entry->stream));
	entry->ptr = NULL;
}

/* @tag is an index, and the one past the last means all. */
static const char *tag_named(size_t tag)
{
	return tag < ARRAY_SIZE(tags) ? tags[tag] : NULL;
}

static bool is_named(const struct entry *entry, size_t tag)
{
	return entry->ptr && (!tag_named(tag) || entry->tag == tag);
}

static void suspend(size_t tag, bool discard)
{
	OK(cumoor_suspend(dev, tag_named(tag), discard ? CUMOOR_SUSPEND_DISCARD : 0));
	for (struct entry *entry = entries; entry < entries + BLOCKS; entry++) {
		if (!is_named(entry, tag) || entry->suspended)
			continue;
		entry->suspended = true;
		entry->discarded = discard;
	}
}

static void resume(size_t tag)
{
	int err = cumoor_resume(dev, tag_named(tag), 0);

	ck_assert_msg(!err || err == -ENOMEM, "%s", cumoor_error());
	for (struct entry *entry = entries; entry < entries + BLOCKS && !err; entry++) {
		if (!is_named(entry, tag) || !entry->suspended)
			continue;
		entry->suspended = false;
		if (entry->discarded)
			paint(entry->ptr, entry->size, entry->value, entry->stream);
		inspect(entry->ptr, entry->size, entry->value, entry->stream);
	}
}

static void take_step(uint64_t *state)
{
	struct entry *entry = &entries[random_next(state) % BLOCKS];
	size_t tag = random_next(state) % (ARRAY_SIZE(tags) + 1);
	unsigned int choice = random_next(state) % 20;

	if (choice == 0)
		suspend(tag, random_next(state) % 3 == 0);
	else if (choice <= 2)
		resume(tag);
	else if (choice == 3)
		OK(cumoor_overflow_recall(dev, &(uint64_t){ 0 }));
	else if (entry->ptr)
		entry_free(entry, choice == 4);
	else
		entry_alloc(entry, state);
}

static void assert_all_goes_back(void)
{
	OK(cumoor_sync(dev, CUMOOR_STREAM_ALL));
	assert_intact(NULL);
	OK(cumoor_trim(dev, 0));
	ck_assert(!stats().suspended_bytes && !stats().suspended_host_bytes);
	ck_assert(!stats().reserved_bytes && !stats().pending_bytes);
	ck_assert(!spy.pages && !spy.refused_unmaps);
}

TEST_LOOP(no_sequence_loses_a_byte_or_a_page, 4)
{
	uint64_t state = configure_seed(_i + 1);

	capture_log();
	spy_install();
	if (_i % 2)
		configure("CUMOOR_OVERFLOW", "16M");
	start_with_limit("16M");
	kernels_load();
	OK(cumoor_pool_create(dev, 0, &pool));
	for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
		OK(cumoor_tag_set(tags[i]));
	for (int i = 1; i < STREAMS; i++)
		streams[i] = new_stream(i == 1);
	for (int step = affordable(1200); step; step--)
		take_step(&state);
	for (struct entry *entry = entries; entry < entries + BLOCKS; entry++)
		if (entry->ptr)
			entry_free(entry, false);
	assert_all_goes_back();
}

static atomic_bool stop;

static void *keep_busy(void *seed)
{
	cumoor_stream s = new_stream(true);
	uint64_t state = (uintptr_t)seed;

	for (uint32_t value = 0; !stop; value++) {
		size_t size = 256 + random_next(&state) % MIB;
		void *ptr = alloc(size, s);

		paint(ptr, size, value, s);
		inspect(ptr, size, value, s);
		release(ptr, s);
		if (value % 8 == 0)
			OK(cumoor_sync(dev, s));
	}
	return NULL;
}

TEST(other_threads_go_on_working_on_the_same_pages)
{
	uint64_t state = configure_seed(1);
	pthread_t threads[THREADS];

	spy_install();
	start_with_limit("64M");
	kernels_load();
	OK(cumoor_tag_set("weights"));
	for (uintptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, keep_busy, (void *)i));
	for (int turn = affordable(60); turn; turn--) {
		size_t size = random_size(&state);
		void *ptr = alloc(size, NULL);

		paint(ptr, size, turn, NULL);
		OK(cumoor_suspend(dev, "weights", 0));
		OK(cumoor_resume(dev, "weights", 0));
		inspect(ptr, size, turn, NULL);
		release(ptr, NULL);
	}
	stop = true;
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_all_goes_back();
}
