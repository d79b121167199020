// SPDX-License-Identifier: MIT
/*
 * Keeping the statistics area current, for sysfs and `cumoor ps`. A thread does it, so that the
 * allocator's warm path writes nothing that another thread or process reads.
 */

#include <stdio.h>
#include <string.h>

#include "pool/lane.h"
#include "stats/census.h"
#include "stats/observer.h"
#include "sys/module.h"
#include "sys/process.h"
#include "sys/rank.h"

#define TICK_NS (100 * NS_PER_MS)

/* A census stops allocation while it lasts, so it rests this many times as long. */
#define CENSUS_REST 200
#define LONGEST_REST_NS (10 * NS_PER_S) /* it may have been slow only because it was preempted */

struct subject {
	struct memory *memory;
	struct cumoor_stats_device figures;
	struct cumoor_stats_place places[CUMOOR_STATS_PLACES];
	uint64_t allocations, blocks; /* at the last census */
	uint64_t census_due_ns;
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct subject subjects[CUMOOR_STATS_DEVICES];
static struct cumoor_stats_places *shown_places; /* may be NULL */
static uint64_t first_tick_ns;

static struct mutex lock;		     /* held to publish */
static struct cumoor_stats_area *shown_area; /* NULL until it is ready */
static unsigned int shown_state;

#define set_text(field, text) snprintf(memset(field, 0, sizeof(field)), sizeof(field), "%s", text)

static_assert(PLACE_SIZE == CUMOOR_STATS_PLACE_SIZE, "a place's name is shown whole");

static void list_places(struct cumoor_stats_place *places, const struct census *census)
{
	for (size_t i = 0; i < CUMOOR_STATS_PLACES; i++) {
		const struct tally *t = &census->places[i];

		places[i] = (struct cumoor_stats_place){ .bytes = t->bytes, .blocks = t->blocks };
		set_text(places[i].name, place_name(t->place));
		for (size_t n = 0; n < CUMOOR_STATS_BLOCKS && t->blocks; n++)
			places[i].block_mask |= (uint64_t)(census->largest[n].place == t->place)
						<< n;
	}
}

static void list_blocks(struct subject *subject)
{
	static struct census census;
	struct cumoor_stats_device *figures = &subject->figures;
	uint64_t start = now_ns();

	census_take_joint(subject->memory, &census);
	subject->census_due_ns = start + min_u64((now_ns() - start) * CENSUS_REST, LONGEST_REST_NS);
	list_places(subject->places, &census);
	for (size_t i = 0; i < CUMOOR_STATS_TAGS; i++) {
		figures->tags[i].bytes = census.tags[i].bytes;
		set_text(figures->tags[i].name, tag_name(census.tags[i].tag));
	}
	for (size_t i = 0; i < CUMOOR_STATS_BLOCKS; i++) {
		const struct tally *block = &census.largest[i];

		figures->blocks[i].bytes = block->bytes;
		figures->blocks[i].birth_ns =
			block->blocks ? first_tick_ns + block->born * TICK_NS : 0;
		set_text(figures->blocks[i].tag, tag_name(block->tag));
	}
}

/* The area has the directions in the library's order. */
static void show_traffic(struct cumoor_stats_traffic *shown, const struct traffic *own, int ways)
{
	for (int i = 0; i < ways; i++)
		shown[i] = (struct cumoor_stats_traffic){ own[i].bytes, own[i].ns };
}

static void measure(struct subject *subject)
{
	struct cumoor_stats_device *figures = &subject->figures;
	const struct cumoor_device *dev = subject->memory->dev;
	struct cumoor_stats stats;

	memory_stats_joint(subject->memory, &stats);
	set_text(figures->pci, dev->info.pci);
	figures->used_bytes = stats.used_bytes;
	figures->reserved_bytes = stats.reserved_bytes;
	figures->peak_used_bytes = stats.peak_used_bytes;
	figures->peak_reserved_bytes = stats.peak_reserved_bytes;
	figures->limit_bytes = stats.limit_bytes;
	figures->overflow_bytes = stats.overflow_bytes;
	figures->managed_bytes = stats.managed_bytes;
	figures->card_bytes = dev->info.memory_bytes;
	figures->suspended_bytes = stats.suspended_bytes;
	figures->suspended_host_bytes = stats.suspended_host_bytes;
	figures->suspended_disk_bytes = stats.suspended_disk_bytes;
	show_traffic(figures->traffic, dev->traffic, CUMOOR_STATS_DEVICE_WAYS);
	if ((stats.allocations == subject->allocations && stats.blocks == subject->blocks) ||
	    now_ns() < subject->census_due_ns)
		return;
	subject->allocations = stats.allocations;
	subject->blocks = stats.blocks;
	list_blocks(subject);
}

/* With acquire and release both, no store to the area moves across it. */
static void step_sequence(struct cumoor_stats_area *area)
{
	__atomic_fetch_add(&area->sequence, 1, __ATOMIC_SEQ_CST);
}

static void publish(struct cumoor_stats_area *area)
{
	uint32_t mask = 0, shown = area->device_mask;

	assert_held(&lock);
	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++) {
		const struct cumoor_device *dev = device_if_known(i);

		subjects[i].memory = dev ? memory_if_known(dev) : NULL;
		if (subjects[i].memory) {
			measure(&subjects[i]);
			mask |= 1U << i;
		}
	}
	step_sequence(area);
	area->device_mask = mask;
	area->state = shown_state;
	area->pool_bytes = module_pinned_bytes;
	show_traffic(area->traffic, &host_traffic[CUMOOR_FILE_TO_HOST], CUMOOR_STATS_HOST_WAYS);
	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if (mask >> i & 1)
			area->devices[i] = subjects[i].figures;
	for (int i = 0; i < CUMOOR_STATS_DEVICES && shown_places; i++)
		if (mask >> i & 1)
			memcpy(shown_places->devices[i], subjects[i].places,
			       sizeof(subjects[i].places));
	step_sequence(area);
	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if ((mask & ~shown) >> i & 1)
			module_show_device(i);
}

/* It never calls the driver, so it may run until the process is gone. */
static void *publish_for_good(void *area)
{
	for (;;) {
		mutex_lock(&lock);
		publish(area);
		mutex_unlock(&lock);
		sleep_ns(TICK_NS - (now_ns() - first_tick_ns) % TICK_NS);
		block_clock = (now_ns() - first_tick_ns) / TICK_NS;
	}
	return NULL;
}

/* A process that cannot be listed works all the same. */
static void start(void)
{
	struct cumoor_stats_area *area = module_stats_area();
	int rank = rank_get();
	pthread_t thread;

	if (!area)
		return;
	shown_places = module_map_places();
	first_tick_ns = now_ns();
	step_sequence(area);
	area->magic = CUMOOR_STATS_MAGIC;
	area->version = CUMOOR_STATS_VERSION;
	set_text(area->job, job_get());
	if (rank >= 0)
		snprintf(area->rank, sizeof(area->rank), "%d", rank);
	step_sequence(area);
	mutex_lock(&lock);
	shown_area = area;
	mutex_unlock(&lock);
	if (!thread_start(&thread, "cumoor-stats", NULL, publish_for_good, area))
		pthread_detach(thread);
}

void publish_start(void)
{
	pthread_once(&once, start);
}

void publish_state(unsigned int state)
{
	mutex_lock(&lock);
	shown_state = state;
	if (shown_area)
		publish(shown_area);
	mutex_unlock(&lock);
}
