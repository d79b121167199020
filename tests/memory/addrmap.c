// SPDX-License-Identifier: MIT
/* Finding the block of a pointer, and what that keeps on the host. */

#include <sys/mman.h>

#include "rig/heap.h"

#define BLOCKS 24
#define WANDER_SPACE (512 * GIB)

struct placed {
	char *ptr;
	size_t size;
};

/* NULL if there is none. */
static char *start_of(const char *ptr)
{
	struct cumoor_block found = { .struct_size = sizeof(found) };

	return cumoor_block_find(ptr, &found) ? NULL : found.ptr;
}

/* A multiple of 256, of any magnitude up to 2^@bits times that, and often a power of two. */
static size_t random_size(uint64_t *seed, unsigned int bits)
{
	size_t least = (size_t)1 << random_next(seed) % bits;

	return 256 * (least + (random_next(seed) % 4 ? random_next(seed) % least : 0));
}

static void assert_finds(const struct placed *blocks, const char *ptr)
{
	char *expected = NULL;

	for (int i = 0; i < BLOCKS; i++)
		if ((uintptr_t)ptr - (uintptr_t)blocks[i].ptr < blocks[i].size)
			expected = blocks[i].ptr;
	if (start_of(ptr) != expected)
		ck_abort_msg("%p is found in %p, not in %p", ptr, start_of(ptr), expected);
}

static void probe_around(const struct placed *blocks, struct placed around, uint64_t *seed)
{
	if (!around.ptr)
		return;
	for (int edge = -1; edge <= 0; edge++) {
		assert_finds(blocks, around.ptr + edge);
		assert_finds(blocks, around.ptr + around.size + edge);
	}
	for (int i = 0; i < 4; i++)
		assert_finds(blocks, around.ptr + random_next(seed) % around.size);
}

TEST_LOOP(every_pointer_leads_to_its_block_or_to_none, 2)
{
	struct placed blocks[BLOCKS] = { 0 };
	uint64_t seed = 1 + _i;

	use_host();
	configure("CUMOOR_POOL", _i ? "plain" : "paged");
	start();
	for (int step = 0; step < affordable(2000); step++) {
		struct placed *block = &blocks[random_next(&seed) % BLOCKS], freed = *block;

		release(block->ptr, NULL);
		block->size = 0;
		if (step % 200 == 199)
			OK(cumoor_trim(dev, 0));
		probe_around(blocks, freed, &seed);
		block->size = random_size(&seed, 24);
		block->ptr = alloc(block->size, NULL);
		for (int i = 0; i < BLOCKS; i++)
			probe_around(blocks, blocks[i], &seed);
	}
}

TEST(a_block_as_large_as_the_card_is_found_from_anywhere_in_it)
{
	const size_t size = 79 * GIB;
	char *block;

	expect_sparse_memory();
	use_host();
	start();
	alloc(3 * MIB + 256, NULL);
	block = alloc(size, NULL);
	for (size_t at = 0; at < size; at += 7 * MIB)
		OK(start_of(block + at) != block);
	release(block, NULL);
	for (size_t at = 0; at < size; at += 7 * MIB)
		OK(start_of(block + at) != NULL);
	ck_assert(!start_of(NULL) && !start_of((char *)UINTPTR_MAX));
}

static char *wander_space;
static size_t wandered;

/* Each region is in a gibibyte that no other had, until the space is used up. */
static int reserve_elsewhere(void *ctx, size_t size, void **ptr)
{
	*ptr = wander_space + wandered % WANDER_SPACE;
	wandered += GIB;
	return size <= GIB ? 0 : -ENOMEM;
}

static int keep_addresses(void *ctx, void *ptr, size_t size)
{
	return 0;
}

static void start_wandering(void)
{
	const struct cumoor_platform *host;
	struct cumoor_platform wandering;

	wander_space = mmap(NULL, WANDER_SPACE, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (wander_space == MAP_FAILED)
		skip("there is too little address space");
	OK(cumoor_platform_find("host", &host));
	wandering = *host;
	wandering.name = "wandering";
	wandering.address_reserve = reserve_elsewhere;
	wandering.address_free = keep_addresses;
	OK(cumoor_platform_register(&wandering));
	configure("CUMOOR_PLATFORM", "wandering");
	start_with_limit("64M");
}

static void serve_request(cumoor_stream s)
{
	char *blocks[8];

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		blocks[i] = alloc(200 * KIB, s);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		OK(start_of(blocks[i] + 199 * KIB) != blocks[i]);
		release(blocks[i], s);
	}
	OK(cumoor_trim(dev, 0));
}

TEST(host_memory_levels_off_while_streams_and_addresses_come_and_go)
{
	size_t settled = 0;

	start_wandering();
	for (int request = 0; request < 500; request++) {
		cumoor_stream s = new_stream(request % 2);

		serve_request(s);
		OK(cumoor_stream_destroy(dev, s));
		if (request == 100)
			settled = heap_bytes();
	}
	ck_assert_uint_ge(wandered, 500 * GIB);
	ck_assert_uint_le(heap_bytes(), settled + 64 * KIB);
}

static atomic_bool served;

/* Most of these addresses have no block, and some are being unmapped. */
static void *look_everywhere(void *kept)
{
	while (!served) {
		for (size_t at = 0; at < WANDER_SPACE; at += GIB) {
			const char *ptr = wander_space + at + 100 * KIB, *start = start_of(ptr);

			OK(start && start != wander_space + at);
		}
		OK(start_of((char *)kept + 20 * MIB) != kept);
	}
	return NULL;
}

TEST(a_lookup_is_right_while_the_map_serves_other_addresses)
{
	pthread_t looker;

	start_wandering();
	OK(pthread_create(&looker, NULL, look_everywhere, alloc(32 * MIB, NULL)));
	for (int request = 0; request < 400; request++)
		serve_request(NULL);
	served = true;
	OK(pthread_join(looker, NULL));
}
