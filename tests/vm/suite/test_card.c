// SPDX-License-Identifier: MIT
/* Device memory: charges on cards, their budgets, and a job's record. */
#include "support.h"

#define CARD "0000:81:00.0"
#define OTHER_CARD "0000:82:00.0"
#define CARD_BYTES (100 * MIB)
#define NO_BYTES UINT64_MAX

static int join(const char *name)
{
	int card = card_join(client.fd, name, CARD_BYTES);

	ck_assert_int_gt(card, 0);
	return card;
}

static int take(const char *name, uint64_t bytes)
{
	return card_charge(client.fd, join(name), bytes);
}

static int budget_on_new(const char *path, const char *card, uint64_t bytes)
{
	int cgroup = cgroup_make(path);

	ck_assert_int_eq(card_budget_set(client.fd, cgroup, card, bytes, CUMOOR_WHOLE_CARD), 0);
	return cgroup;
}

static struct cumoor_ioc_limit limit_on(const char *name)
{
	struct cumoor_ioc_card_limit asked = { .size_bytes = CARD_BYTES };

	snprintf(asked.name, sizeof(asked.name), "%s", name);
	ck_assert_int_eq(call(device_open(), CUMOOR_IOC_CARD_LIMIT, &asked), 0);
	return asked.limit;
}

static struct cumoor_ioc_record record_of(int cgroup)
{
	struct cumoor_ioc_record record = { .cgroup_fd = cgroup };

	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_RECORD, &record), 0);
	return record;
}

/* The newest: those of earlier tests may not have been pruned yet. */
static int budget_id(void)
{
	int id = 1000;

	while (id && !sysfs_exists("budgets/%d", id))
		id--;
	return id;
}

static void other_user_takes_3_mib_in_a_step(void)
{
	cgroup_enter("job/step");
	become(OTHER_USER, 0);
	ck_assert_int_eq(take(CARD, 3 * MIB), 0);
}

START_TEST(a_card_keeps_its_number_and_its_own_charges)
{
	ck_assert_int_eq(join(CARD), 1);
	ck_assert_int_eq(join(OTHER_CARD), 2);
	ck_assert_int_eq(take(CARD, 5), 0);
	ck_assert_int_eq(card_uncharge(client.fd, 2, 1), -ERANGE);
	ck_assert_int_eq(uncharge(client.fd, PAGE), -ERANGE);
	ck_assert_int_eq(card_uncharge(client.fd, 1, 2), 0);
	ck_assert_int_eq(take(CARD, UINT64_MAX), -EOVERFLOW);
	ck_assert_str_eq(client_text("cards/1/name"), CARD);
	ck_assert_uint_eq(client_number("cards/1/charged_bytes"), 3);
	ck_assert_uint_eq(client_number("cards/1/budget_bytes"), NO_BYTES);
	assert_nothing_pinned();
}
END_TEST

START_TEST(bad_cards_are_refused)
{
	struct cumoor_ioc_card_join endless = { .size_bytes = 1 };
	char name[16];

	memset(endless.name, 'x', sizeof(endless.name));
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_CARD_JOIN, &endless), -EINVAL);
	ck_assert_int_eq(card_join(client.fd, "", 1), -EINVAL);
	ck_assert_int_eq(card_join(client.fd, CUMOOR_EACH_CARD, 1), -EINVAL);
	ck_assert_int_eq(card_join(client.fd, CARD, 0), -EINVAL);
	ck_assert_int_eq(card_join(device_open(), CARD, 1), -ENOTCONN);
	ck_assert_int_eq(card_charge(client.fd, 1, 1), -EINVAL);
	ck_assert_int_eq(card_full(client.fd, 0, 0), -EINVAL);
	for (int i = 1; i <= CUMOOR_MAX_CARDS; i++) {
		snprintf(name, sizeof(name), "card\t%d", i);
		ck_assert_int_eq(join(name), i);
	}
	ck_assert_int_eq(card_join(client.fd, CARD, 1), -ENOSPC);
	ck_assert_str_eq(client_text("cards/7/name"), "card?7");
}
END_TEST

START_TEST(a_budget_binds_all_below_it_and_gets_back_a_killed_share)
{
	pid_t peer;
	int id;

	budget_on_new("job", CARD, 4 * MIB);
	id = budget_id();
	budget_on_new("job/step", CARD, 50 * MIB);
	peer = peer_start(other_user_takes_3_mib_in_a_step);
	cgroup_enter("job/step");
	ck_assert_uint_eq(limit_on(CARD).limit_bytes, 4 * MIB);
	ck_assert_uint_eq(limit_on(CARD).used_bytes, 3 * MIB);
	ck_assert_int_eq(take(CARD, MIB + 1), -EDQUOT);
	ck_assert_int_eq(take(CARD, MIB), 0);
	ck_assert_int_eq(take(OTHER_CARD, 9 * MIB), 0);
	ck_assert_int_eq(charge(client.fd, 9 * MIB), 0);
	ck_assert_uint_eq(client_number("cards/1/budget_used_bytes"), 4 * MIB);

	peer_kill(peer);
	await(sysfs_number("budgets/%d/used_bytes", id) == MIB);
	ck_assert_int_eq(take(CARD, 2 * MIB), 0);
	ck_assert_str_eq(sysfs_text("budgets/%d/card", id), CARD);
	ck_assert_str_eq(strrchr(sysfs_text("budgets/%d/cgroup", id), '/'), "/job");
	ck_assert_uint_eq(sysfs_number("budgets/%d/peak_bytes", id), 4 * MIB);
	ck_assert_uint_eq(sysfs_number("budgets/%d/refusals", id), 1);
	ck_assert_uint_eq(sysfs_number("budgets/%d/refusals", id + 1), 0);
}
END_TEST

START_TEST(a_share_binds_each_card_and_slice_by_itself)
{
	int cgroup = cgroup_make("job");

	cgroup_enter("job");
	ck_assert_uint_eq(limit_on("").kind, 0);
	ck_assert_int_eq(card_budget_set(client.fd, cgroup, CUMOOR_EACH_CARD, NO_BYTES, 250000), 0);
	ck_assert_int_eq(take(CARD "/a", 25 * MIB), 0);
	ck_assert_int_eq(take(CARD "/b", 20 * MIB), 0);
	ck_assert_int_eq(take(CARD "/a", 1), -EDQUOT);
	ck_assert_uint_eq(sysfs_number("budgets/%d/used_bytes", budget_id()), 25 * MIB);
	ck_assert_int_eq(card_budget_set(client.fd, cgroup, CUMOOR_EACH_CARD, MIB, 250000), 0);
	ck_assert_uint_eq(limit_on(OTHER_CARD).limit_bytes, MIB);
}
END_TEST

START_TEST(a_cards_budget_covers_its_slices_together)
{
	budget_on_new("job", CARD, 4 * MIB);
	cgroup_enter("job");
	ck_assert_uint_eq(limit_on("").kind, CUMOOR_LIMIT_BUDGET);
	ck_assert_int_eq(take(CARD "/a", 3 * MIB), 0);
	ck_assert_int_eq(take(CARD "/b", 2 * MIB), -EDQUOT);
	ck_assert_int_eq(take(CARD "1", 9 * MIB), 0);
}
END_TEST

START_TEST(a_budget_can_be_lowered_and_removed)
{
	int cgroup = budget_on_new("job", CARD, MIB), id = budget_id();
	struct cumoor_ioc_card_budget again = { cgroup, CUMOOR_BUDGET_KEEP_LOWER, 2 * MIB, 500000,
						.card = CARD };

	cgroup_enter("job");
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_CARD_BUDGET_SET, &again), 0);
	ck_assert_uint_eq(limit_on(CARD).limit_bytes, MIB);
	again.limit_bytes = PAGE;
	again.share_ppm = CUMOOR_WHOLE_CARD;
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_CARD_BUDGET_SET, &again), 0);
	ck_assert_uint_eq(limit_on(CARD).limit_bytes, PAGE);
	ck_assert_uint_eq(sysfs_number("budgets/%d/share_ppm", id), 500000);
	ck_assert_int_eq(card_budget_set(client.fd, cgroup, "", MIB, 1), -EINVAL);
	ck_assert_int_eq(card_budget_set(client.fd, cgroup, CARD, 1, CUMOOR_WHOLE_CARD + 1),
			 -EINVAL);
	ck_assert_int_eq(budget_remove(client.fd, cgroup), -ENOENT);
	ck_assert_int_eq(card_budget_remove(client.fd, cgroup, OTHER_CARD), -ENOENT);
	ck_assert_int_eq(card_budget_remove(client.fd, cgroup, CARD), 0);
	ck_assert(!sysfs_exists("budgets/%d", id));
	ck_assert_int_eq(take(CARD, 2 * MIB), 0);
}
END_TEST

START_TEST(a_user_neither_manages_nor_reads_budgets_and_records)
{
	int cgroup = budget_on_new("job", CARD, MIB), id = budget_id();
	struct cumoor_ioc_record record = { .cgroup_fd = cgroup };
	char path[64], text[PAGE];

	become(USER, 0);
	ck_assert_int_eq(card_budget_set(client.fd, cgroup, CARD, 2 * MIB, 1), -EPERM);
	ck_assert_int_eq(card_budget_remove(client.fd, cgroup, CARD), -EPERM);
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_RECORD, &record), -EPERM);
	snprintf(path, sizeof(path), CUMOOR_SYSFS_PATH "/budgets/%d/cgroup", id);
	ck_assert_int_eq(read_text(path, text), -EACCES);
}
END_TEST

START_TEST(charges_follow_their_process_only_where_they_fit)
{
	budget_on_new("small", CARD, MIB);
	ck_assert_int_eq(take(CARD, 2 * MIB), 0);
	cgroup_enter("small");
	ck_assert_int_eq(take(OTHER_CARD, 1), -EDQUOT);
	ck_assert_int_eq(charge(client.fd, PAGE), -EDQUOT);
	ck_assert_int_eq(card_uncharge(client.fd, join(CARD), MIB), 0);
	ck_assert_int_eq(take(OTHER_CARD, 1), 0);
	ck_assert_uint_eq(limit_on(CARD).used_bytes, MIB);
}
END_TEST

START_TEST(what_a_process_brings_along_is_in_its_new_budgets_peaks)
{
	int job = budget_on_new("job", CARD, 9 * MIB), id = budget_id();

	ck_assert_int_eq(budget_set(client.fd, job, 9 * MIB), 0);
	ck_assert_int_eq(take(CARD, 2 * MIB), 0);
	ck_assert_int_eq(charge(client.fd, MIB), 0);
	cgroup_enter("job");
	ck_assert_int_eq(take(OTHER_CARD, 1), 0);
	ck_assert_uint_eq(sysfs_number("budgets/%d/peak_bytes", id), 2 * MIB);
	ck_assert_uint_eq(sysfs_number("budgets/%d/peak_bytes", id + 1), MIB);
}
END_TEST

static void user_works_in_a_step(void)
{
	other_user_takes_3_mib_in_a_step();
	ck_assert_int_eq(take(OTHER_CARD, MIB), 0);
	ck_assert_int_eq(charge(client.fd, 2 * MIB), -EPERM);
	client.stats->unaccounted_bytes = 2 * MIB;
	client.stats->counts = (struct cumoor_stats_counts){ 1, 2, { [6] = 50 } };
}

/* As the library does when it has too many pins. */
static void user_pins_without_the_module(void)
{
	other_user_takes_3_mib_in_a_step();
	client.stats->unaccounted_bytes = 2 * MIB;
}

START_TEST(a_record_has_what_was_unaccounted_at_a_kill)
{
	int job = cgroup_make("job");

	cgroup_make("job/step");
	record_of(job);
	in_child(user_pins_without_the_module);
	await(sysfs_number("client_count") == 1);
	ck_assert_uint_eq(record_of(job).peak_pinned_bytes, 2 * MIB);
}
END_TEST

START_TEST(a_record_outlives_the_jobs_processes)
{
	int job = cgroup_make("job"), other = cgroup_make("other");
	struct cumoor_ioc_record living, dead;
	pid_t first, second;

	cgroup_make("job/step");
	record_of(job);
	record_of(other);
	peer_kill(peer_start(user_works_in_a_step));
	await(sysfs_number("client_count") == 1);
	first = peer_start(user_works_in_a_step);
	second = peer_start(user_works_in_a_step);
	peer_kill(first);
	living = record_of(job);
	peer_kill(second);
	await(sysfs_number("client_count") == 1);
	dead = record_of(job);

	ck_assert_mem_eq(&living, &dead, sizeof(dead));
	ck_assert_uint_eq(dead.peak_device_bytes, 8 * MIB);
	ck_assert_uint_eq(dead.peak_pinned_bytes, 4 * MIB);
	ck_assert(dead.counts.device_refusals == 3 && dead.counts.pinned_refusals == 6);
	ck_assert_uint_eq(dead.counts.moved_bytes[6], 150);
	ck_assert_uint_eq(record_of(other).peak_device_bytes, 0);
}
END_TEST

void card_tests(struct cases *cases)
{
	add_for_all(cases, a_card_keeps_its_number_and_its_own_charges);
	add_for_all(cases, bad_cards_are_refused);
	add_for_root(cases, a_budget_binds_all_below_it_and_gets_back_a_killed_share);
	add_for_root(cases, a_share_binds_each_card_and_slice_by_itself);
	add_for_root(cases, a_cards_budget_covers_its_slices_together);
	add_for_root(cases, a_budget_can_be_lowered_and_removed);
	add_for_root(cases, a_user_neither_manages_nor_reads_budgets_and_records);
	add_for_root(cases, charges_follow_their_process_only_where_they_fit);
	add_for_root(cases, what_a_process_brings_along_is_in_its_new_budgets_peaks);
	add_for_root(cases, a_record_has_what_was_unaccounted_at_a_kill);
	add_for_root(cases, a_record_outlives_the_jobs_processes);
}
