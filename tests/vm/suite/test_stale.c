// SPDX-License-Identifier: MIT
/* When a pin turns stale. No test waits: the word must be set by the time the call returns. */
#include "support.h"

#define assert_state(id, state) ck_assert_uint_eq(client.states[id], CUMOOR_STATE_##state)

static char *inherited;

static void map_over(void *address, size_t size)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

	ck_assert_ptr_eq(mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0), address);
}

static uint64_t frame_of(const void *address)
{
	uint64_t entry = 0, frame_mask = (1ULL << 55) - 1;
	off_t offset = (off_t)((uintptr_t)address / PAGE * sizeof(entry));
	int pagemap = open("/proc/self/pagemap", O_RDONLY);

	ck_assert_int_eq(pread(pagemap, &entry, sizeof(entry), offset), sizeof(entry));
	ck_assert_uint_ne(entry & frame_mask, 0);
	close(pagemap);
	return entry & frame_mask;
}

static void assert_stale_if_a_write_copies(int id, char *page)
{
	uint64_t pinned = frame_of(page);
	bool copied;

	assert_state(id, LIVE);
	page[0] = 1;
	copied = frame_of(page) != pinned;
	ck_assert_int_eq(client.states[id] == CUMOOR_STATE_STALE, copied);
}

static void write_and_unmap(void)
{
	memset(inherited, 2, MIB);
	ck_assert_int_eq(munmap(inherited, MIB), 0);
}

START_TEST(munmap_makes_a_pin_stale_and_it_stays_charged)
{
	char *pages = memory(MIB);
	int id = must_pin(pages, MIB);

	ck_assert_uint_eq(client_number("pins/%d/stale", id), 0);
	ck_assert_int_eq(munmap(pages, MIB), 0);
	assert_state(id, STALE);
	ck_assert_uint_eq(client_number("pins/%d/stale", id), 1);
	ck_assert_uint_eq(client_number("pinned_bytes"), MIB);

	map_over(pages, MIB);
	assert_state(id, STALE);
	ck_assert_int_eq(unpin(client.fd, id), 0);
	assert_nothing_pinned();
	ck_assert_int_eq(must_pin(pages, MIB), id);
}
END_TEST

START_TEST(only_pins_over_the_lost_page_turn_stale)
{
	char *pages = memory(3 * PAGE);
	int below = must_pin(pages, PAGE), above = must_pin(pages + 2 * PAGE, PAGE);
	int across = must_pin(pages, 3 * PAGE), last_byte = must_pin(pages + 1, PAGE);

	ck_assert_int_eq(munmap(pages + PAGE, PAGE), 0);
	assert_state(below, LIVE);
	assert_state(above, LIVE);
	assert_state(across, STALE);
	assert_state(last_byte, STALE);
}
END_TEST

START_TEST(moving_or_shrinking_by_mremap)
{
	char *moved = memory(MIB), *shrunk = memory(MIB), *target = memory(MIB);
	int first = must_pin(moved, MIB), second = must_pin(shrunk, MIB);

	ck_assert_ptr_eq(mremap(moved, MIB, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, target), target);
	assert_state(first, STALE);
	assert_state(second, LIVE);
	ck_assert_ptr_eq(mremap(shrunk, MIB, PAGE, 0), shrunk);
	assert_state(second, STALE);
}
END_TEST

START_TEST(mapping_over_a_pin)
{
	char *pages = memory(MIB);
	int id = must_pin(pages, MIB);

	map_over(pages + PAGE, PAGE);
	assert_state(id, STALE);
}
END_TEST

START_TEST(discarding_its_pages)
{
	char *pages = memory(MIB);
	int id = must_pin(pages, MIB);

	ck_assert_int_eq(madvise(pages + PAGE, PAGE, MADV_DONTNEED), 0);
	assert_state(id, STALE);
}
END_TEST

START_TEST(truncating_its_file)
{
	int id, file = memfd_create("test", 0);

	ck_assert_int_eq(ftruncate(file, MIB), 0);
	id = must_pin(mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), MIB);
	ck_assert_int_eq(ftruncate(file, PAGE), 0);
	assert_state(id, STALE);
}
END_TEST

START_TEST(mprotect_leaves_a_pin_live)
{
	char *pages = memory(MIB);
	int id = must_pin(pages, MIB);

	ck_assert_int_eq(mprotect(pages, MIB, PROT_READ), 0);
	ck_assert_int_eq(mprotect(pages, MIB, PROT_READ | PROT_WRITE), 0);
	assert_state(id, LIVE);
}
END_TEST

/* Older kernels copy a pinned page that has been write-protected. Newer ones keep it. */
START_TEST(a_write_after_mprotect_makes_a_pin_stale_if_it_changes_the_page)
{
	char *page = memory(PAGE);
	int id = must_pin(page, PAGE);

	ck_assert_int_eq(mprotect(page, PAGE, PROT_READ), 0);
	ck_assert_int_eq(mprotect(page, PAGE, PROT_READ | PROT_WRITE), 0);
	assert_stale_if_a_write_copies(id, page);
}
END_TEST

START_TEST(fork_leaves_a_pin_live)
{
	pid_t child;
	int id;

	inherited = memory(MIB);
	id = must_pin(inherited, MIB);
	child = peer_start(NULL);
	memset(inherited, 1, MIB);
	peer_kill(child);
	in_child(write_and_unmap);
	assert_state(id, LIVE);
	ck_assert_int_eq(inherited[0], 1);
}
END_TEST

START_TEST(breaking_copy_on_write_while_pinning_leaves_it_live)
{
	char *pages = memory(MIB);
	pid_t child;
	int id;

	memset(pages, 1, MIB);
	child = peer_start(NULL);
	id = must_pin(pages, MIB);
	memset(pages, 2, MIB);
	assert_state(id, LIVE);
	peer_kill(child);
}
END_TEST

/* Older kernels pin the zero page, which the write replaces. Newer ones copy it beforehand. */
START_TEST(a_read_only_pin_is_stale_if_a_write_changes_its_page)
{
	char *page = memory(PAGE);
	int id = pin_range(client.fd, page, PAGE, CUMOOR_PIN_READ_ONLY, "");

	ck_assert_int_ge(id, 0);
	assert_stale_if_a_write_copies(id, page);
}
END_TEST

void stale_tests(struct cases *cases)
{
	add_for_all(cases, munmap_makes_a_pin_stale_and_it_stays_charged);
	add_for_all(cases, only_pins_over_the_lost_page_turn_stale);
	add_for_all(cases, moving_or_shrinking_by_mremap);
	add_for_all(cases, mapping_over_a_pin);
	add_for_all(cases, discarding_its_pages);
	add_for_all(cases, truncating_its_file);
	add_for_all(cases, mprotect_leaves_a_pin_live);
	add_for_root(cases, a_write_after_mprotect_makes_a_pin_stale_if_it_changes_the_page);
	add_for_all(cases, fork_leaves_a_pin_live);
	add_for_all(cases, breaking_copy_on_write_while_pinning_leaves_it_live);
	add_for_root(cases, a_read_only_pin_is_stale_if_a_write_changes_its_page);
}
