// SPDX-License-Identifier: MIT
/* The memory of a frozen graph's temporaries. */

#include "rig/graphs.h"

#define PAGE (2 * MIB)

/* Under a larger limit, pages are so large that they would hide what these tests compare. */
static void start_with_small_pages(void)
{
	start_with_limit("1G");
	graph_start();
}

/* Returns its first task. */
static struct painter *add_chain(const size_t *sizes, size_t count, uint32_t value)
{
	struct cumoor_buffer *last = temporary(sizes[0]);
	struct painter *first = ADD(dev, 0, value, W(last));

	for (size_t i = 1; i < count; i++, value++) {
		struct cumoor_buffer *next = temporary(sizes[i]);

		ADD(dev, value, value + 1, R(last), W(next));
		last = next;
	}
	return first;
}

static void run_frozen(void)
{
	OK(cumoor_graph_freeze(graph));
	for (int i = 0; i < 3; i++)
		run_graph();
}

static void assert_frozen_peak_is_near(void)
{
	uint64_t unfrozen;

	run_graph();
	unfrozen = stats().peak_reserved_bytes;
	OK(cumoor_trim(dev, 0));
	OK(cumoor_peaks_reset(dev));
	run_frozen();
	ck_assert_uint_le(stats().peak_reserved_bytes, unfrozen + PAGE);
}

TEST_LOOP(a_chain_needs_only_its_largest_pair_of_neighbours, 3)
{
	static const size_t mib[][6] = { { 4, 4, 4, 4, 4, 4 },
					 { 2, 4, 6, 8, 10, 12 },
					 { 10, 5, 6, 10, 1, 14 } };
	size_t sizes[6], most = 0;

	start_with_small_pages();
	for (size_t i = 0; i < 6; i++) {
		sizes[i] = mib[_i][i] * MIB;
		if (i && sizes[i - 1] + sizes[i] > most)
			most = sizes[i - 1] + sizes[i];
	}
	add_chain(sizes, 6, 1);
	assert_frozen_peak_is_near();
	ck_assert_uint_eq(stats().used_bytes, most);
}

/* Each layer's result is read by the next, and again on the way back. */
TEST(a_pass_there_and_back_needs_no_more_than_unfrozen)
{
	struct cumoor_buffer *saved[10], *gradient;
	uint64_t seed = 1;

	start_with_small_pages();
	for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
		struct cumoor_buffer *scratch = temporary((1 + random_next(&seed) % 6) * MIB);

		saved[i] = temporary((1 + random_next(&seed) % 4) * MIB);
		if (i)
			ADD(dev, 1, 1, R(saved[i - 1]), W(scratch));
		else
			ADD(dev, 1, 1, W(scratch));
		ADD(dev, 1, 1, R(scratch), W(saved[i]));
	}
	gradient = saved[ARRAY_SIZE(saved) - 1];
	for (size_t i = ARRAY_SIZE(saved) - 1; i--;) {
		struct cumoor_buffer *next = temporary(info_of(saved[i]).size);

		ADD(dev, 1, 1, R(gradient), R(saved[i]), W(next));
		gradient = next;
	}
	assert_frozen_peak_is_near();
}

/* Unfrozen, branches need memory side by side only while their work overlaps, as it does here. */
static void run_all_at_once(void)
{
	cumoor_stream s = new_stream(true);
	struct gate *gate = gate_close(s);

	OK(cumoor_graph_run(graph, dev, s));
	gate_open(gate);
	assert_intact(s);
}

/* Eight tasks that run at once have eight inputs and eight outputs. */
TEST(branches_that_overlap_need_no_more_than_unfrozen)
{
	static const size_t sizes[] = { PAGE, PAGE, PAGE, PAGE };

	start_with_small_pages();
	for (uint32_t i = 0; i < 8; i++)
		add_chain(sizes, ARRAY_SIZE(sizes), 10 * i);
	run_all_at_once();
	assert_frozen_peak_is_near();
	ck_assert_uint_eq(stats().used_bytes, 16 * PAGE);
}

/* Each task makes a temporary from up to two earlier ones, most often from its branch's last. */
static void add_random_branches(uint64_t seed)
{
	struct cumoor_buffer *made[40];
	size_t branches = 1 + random_next(&seed) % 8;

	for (size_t i = 0; i < ARRAY_SIZE(made); i++) {
		made[i] = temporary((1 + random_next(&seed) % 8) * 256 * KIB);
		if (i < branches)
			ADD(dev, 1, 1, W(made[i]));
		else if (random_next(&seed) % 4)
			ADD(dev, 1, 1, R(made[i - branches]), W(made[i]));
		else
			ADD(dev, 1, 1, R(made[i - branches]), R(made[random_next(&seed) % i]),
			    W(made[i]));
	}
}

TEST_LOOP(random_branches_that_overlap_need_no_more_than_unfrozen, 6)
{
	uint64_t seed = configure_seed(1 + _i);

	start_with_small_pages();
	add_random_branches(seed);
	run_all_at_once();
	assert_frozen_peak_is_near();
}

/* With a limit, they have as many streams as fit. */
TEST_LOOP(branches_share_nothing_unless_they_share_a_stream, 3)
{
	static const char *const limits[] = { "1G", "12M", "4M" };
	static const size_t streams[] = { 4, 3, 1 }, sizes[] = { PAGE, PAGE, PAGE, PAGE };
	struct painter *heads[4];
	size_t distinct = 0;

	start_with_limit(limits[_i]);
	graph_start();
	for (uint32_t i = 0; i < 4; i++)
		heads[i] = add_chain(sizes, ARRAY_SIZE(sizes), 10 * i);
	run_frozen();
	for (size_t i = 0, first; i < 4; i++) {
		for (first = 0; heads[first]->stream != heads[i]->stream;)
			first++;
		distinct += first == i;
	}
	ck_assert_uint_eq(distinct, streams[_i]);
	ck_assert_uint_eq(stats().used_bytes, streams[_i] * 2 * PAGE);
}

TEST(what_follows_a_join_has_the_memory_of_every_branch)
{
	struct cumoor_buffer *small[3], *token, *large;

	graph_start();
	for (int i = 0; i < 3; i++)
		small[i] = temporary(PAGE);
	token = temporary(KIB);
	large = temporary(3 * PAGE);
	for (int i = 0; i < 3; i++)
		ADD(dev, 0, 1, W(small[i]));
	ADD(dev, 1, 2, R(small[0]), R(small[1]), R(small[2]), W(token));
	ADD(dev, 2, 3, R(token), W(large));
	run_frozen();
	ck_assert_uint_eq(stats().used_bytes, 3 * PAGE + KIB);
}

TEST(a_graph_that_runs_only_by_evicting_is_refused)
{
	struct cumoor_buffer *all[4];

	start_with_limit("6M");
	graph_start();
	for (int i = 0; i < 4; i++)
		all[i] = temporary(PAGE);
	ADD(dev, 0, 1, W(all[0]));
	for (int i = 1; i < 4; i++)
		ADD(dev, 1, 1, R(all[i - 1]), W(all[i]));
	for (int i = 3; i--;)
		ADD(dev, 1, 1, R(all[i + 1]), RW(all[i]));
	FAILS(-ENOMEM, "task \"painter 3\": the temporaries need 8.0 MiB",
	      cumoor_graph_freeze(graph));
	ck_assert_uint_eq(stats().used_bytes, 0);
	run_graph();
}

TEST(kept_buffers_that_do_not_fit_are_refused)
{
	start_with_limit("4M");
	graph_start();
	for (int i = 0; i < 3; i++) {
		struct cumoor_buffer *result = new_buffer(PAGE);

		ADD(dev, 0, 1, W(result));
		cumoor_buffer_unref(result);
	}
	FAILS(-ENOMEM, "task \"painter 2\": its buffer of 2.0 MiB", cumoor_graph_freeze(graph));
	ck_assert_uint_eq(stats().used_bytes, 0);
	run_graph();
}
