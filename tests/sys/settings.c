// SPDX-License-Identifier: MIT
#include "rig/rig.h"

static const struct {
	const char *text;
	uint64_t bytes;
} sizes[] = {
	{ "0", 0 },
	{ "4096", 4096 },
	{ "20G", 20 * GIB },
	{ "20 GiB", 20 * GIB },
	{ "20gb", 20 * GIB },
	{ "1.5T", 1536 * GIB },
	{ " 2 m\r\n", 2 * MIB },
	{ ".5k", 512 },
	{ "7 B", 7 },
	{ "3Ki", 3 * KIB },
	{ "12 bytes", 12 },
	{ "18446744073709551615", UINT64_MAX },
};

TEST(sizes_are_read_as_typed)
{
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		OK(cumoor_size_parse(sizes[i].text, &bytes));
		ck_assert_uint_eq(bytes, sizes[i].bytes);
	}
}

TEST(bad_sizes_are_refused)
{
	static const char *const bad[] = { "",	    "G",    "-1",     "1.5",
					   "1,5G",  "2GG",  "1e9",    "0x10",
					   "1..2G", "20 %", "99999P", "18446744073709551616" };
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		FAILS(-EINVAL, bad[i], cumoor_size_parse(bad[i], &bytes));
}

TEST(sizes_are_written_for_people)
{
	char text[CUMOOR_SIZE_TEXT];

	ck_assert_str_eq(cumoor_size_format(1023, text), "1023 bytes");
	ck_assert_str_eq(cumoor_size_format(1536 * MIB, text), "1.5 GiB");
	ck_assert_str_eq(cumoor_size_format(UINT64_MAX, text), "16383.9 PiB");
}

static const char *const bad_settings[][2] = {
	{ "CUMOOR_DEVICE_LIMIT", "lots" },
	{ "CUMOOR_DEVICE_LIMIT", "101%" },
	{ "CUMOOR_PINNED_LIMIT", "-1G" },
	{ "CUMOOR_POOL", "pages" },
	{ "CUMOOR_IO", "aio" },
	{ "CUMOOR_DEVICES", "0,,1" },
	{ "CUMOOR_DEVICES", "0," },
	{ "CUMOOR_OVERFLOW", "5%" },
	{ "CUMOOR_IO_THREADS", "0" },
	{ "CUMOOR_IO_SLOT", "1K" },
	{ "CUMOOR_POISON", "maybe" },
};

TEST(a_bad_setting_is_named_and_can_be_corrected)
{
	for (size_t i = 0; i < ARRAY_SIZE(bad_settings); i++) {
		const char *name = bad_settings[i][0], *value = bad_settings[i][1];

		FAILS(-EINVAL, name, cumoor_configure(name, value));
		setenv(name, value, 1);
		FAILS(-EINVAL, name, cumoor_device_get(0, &dev));
		unsetenv(name);
	}
	start();
}

TEST(a_call_overrides_the_variable_until_first_use)
{
	setenv("CUMOOR_DEVICE_LIMIT", "1G", 1);
	FAILS(-ENOENT, "CUMOOR_LIMIT", cumoor_configure("CUMOOR_LIMIT", "2G"));
	start_with_limit("2G");
	ck_assert_uint_eq(stats().limit_bytes, 2 * GIB);
	FAILS(-EBUSY, "first use", cumoor_configure("CUMOOR_POOL", "plain"));
}

TEST(a_limit_can_be_a_share_of_the_card)
{
	struct cumoor_device_info info = { .struct_size = sizeof(info) };

	start_with_limit("12.5%");
	OK(cumoor_device_info(0, &info));
	ck_assert_uint_eq(stats().limit_bytes, info.memory_bytes / 8);
}

TEST(structs_of_other_sizes_are_filled_as_far_as_both_know)
{
	struct {
		struct cumoor_stats known;
		uint64_t later;
	} newer = { .known.struct_size = sizeof(newer), .later = 7 };
	struct cumoor_stats older = { .struct_size = offsetof(struct cumoor_stats, limit_bytes),
				      .limit_bytes = 7 };

	start();
	OK(cumoor_stats_get(dev, &older));
	ck_assert_uint_eq(older.limit_bytes, 7);
	OK(cumoor_stats_get(dev, &newer.known));
	ck_assert_uint_eq(newer.later, 0);
	FAILS(-EINVAL, "struct_size", cumoor_stats_get(dev, &(struct cumoor_stats){ 0 }));
}

static void *fail_elsewhere(void *data)
{
	FAILS(-EINVAL, "theirs", cumoor_size_parse("theirs", &(uint64_t){ 0 }));
	return NULL;
}

TEST(each_thread_has_its_own_error)
{
	FAILS(-EINVAL, "ours", cumoor_size_parse("ours", &(uint64_t){ 0 }));
	run_in_thread(fail_elsewhere, NULL);
	ck_assert(strstr(cumoor_error(), "ours"));
}

TEST(a_cards_budget_is_a_size_or_a_share)
{
	uint64_t bytes;
	double share;

	OK(cumoor_card_budget_parse("20G", &bytes, &share));
	ck_assert(bytes == 20ULL << 30 && share == 1);
	OK(cumoor_card_budget_parse("25%", &bytes, &share));
	ck_assert(bytes == UINT64_MAX && share == 0.25);
	FAILS(-EINVAL, "from 0 to 1", cumoor_card_budget_set("/", NULL, bytes, 25, 0));
	FAILS(-EINVAL, "flags", cumoor_card_budget_set("/", NULL, bytes, share, 2));
	FAILS(-EINVAL, "PCI address", cumoor_card_budget_remove("/", "gpu0"));
}
