// SPDX-License-Identifier: MIT
/* What sysfs shows of a client, whatever the client writes and whenever it exits. */
#include <ftw.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <time.h>

#include "support.h"

#define NS_PER_MS 1000000

static atomic_bool done;
static atomic_int files_read, bad_reads;

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static bool is_printable_line(const char *text, int length)
{
	for (int i = 0; i < length - 1; i++)
		if (text[i] < ' ' || text[i] > '~')
			return false;
	return length > 0 && text[length - 1] == '\n';
}

static int read_file(const char *path, const struct stat *st, int type, struct FTW *ftw)
{
	char text[PAGE];
	int length;

	(void)st, (void)ftw;
	if (type != FTW_F)
		return 0;
	length = read_text(path, text);
	if (is_printable_line(text, length))
		files_read++;
	else if (length != -ENOENT && length != -ENODEV)
		bad_reads++;
	return 0;
}

static void read_all_clients(void)
{
	nftw(CUMOOR_SYSFS_PATH "/clients", read_file, 8, FTW_PHYS);
}

static void *read_until_done(void *unused)
{
	while (!done)
		read_all_clients();
	return unused;
}

static struct cumoor_stats_places *map_places(void)
{
	void *places = mmap(NULL, sizeof(struct cumoor_stats_places), PROT_READ | PROT_WRITE,
			    MAP_SHARED, client.fd, CUMOOR_MMAP_PLACES);

	ck_assert_ptr_ne(places, MAP_FAILED);
	return places;
}

static void hold_pins(void)
{
	client = client_new();
	ck_assert_int_eq(card_join(client.fd, "card", MIB), 1);
	for (int i = 0; i < 4; i++)
		must_pin(memory(PAGE), PAGE);
}

START_TEST(a_client_shows_who_it_is)
{
	ck_assert_int_eq(prctl(PR_SET_NAME, "train\ner"), 0);
	client = client_new();
	ck_assert_uint_eq(client_number("pid"), getpid());
	ck_assert_uint_eq(client_number("uid"), getuid());
	ck_assert_str_eq(client_text("command"), "train?er");
	ck_assert_str_eq(client_text("cgroup"), "/");
	ck_assert_str_eq(client_text("job"), "");

	memcpy(client.stats->job, "4411", 5);
	memcpy(client.stats->rank, "3", 2);
	client.stats->pool_bytes = 5 * MIB;
	client.stats->unaccounted_bytes = MIB;
	client.stats->traffic[CUMOOR_STATS_HOST_TO_FILE].ns = 11;
	ck_assert_uint_eq(client_number("host_to_file_ns"), 11);
	ck_assert_str_eq(client_text("job"), "4411");
	ck_assert_str_eq(client_text("rank"), "3");
	ck_assert_uint_eq(client_number("pool_bytes"), 5 * MIB);
	ck_assert_uint_eq(client_number("unaccounted_bytes"), MIB);
}
END_TEST

START_TEST(the_machines_total_sums_what_clients_claim)
{
	struct client second = client_new();

	client.stats->unaccounted_bytes = MIB;
	second.stats->unaccounted_bytes = 2 * MIB;
	ck_assert_uint_eq(sysfs_number("unaccounted_bytes"), 3 * MIB);
	second.stats->unaccounted_bytes = UINT64_MAX;
	ck_assert_uint_eq(sysfs_number("unaccounted_bytes"),
			  MIB + proc_bytes("/proc/meminfo", "MemTotal:"));
	client_close(&second);
	ck_assert_uint_eq(sysfs_number("unaccounted_bytes"), MIB);
}
END_TEST

START_TEST(a_device_is_shown_once_it_is_asked_for)
{
	map_places()->devices[15][15] = (struct cumoor_stats_place){ 16, 17, 18, "train.py:42" };
	client.stats->devices[15] = (struct cumoor_stats_device){
		.pci = "0000:81:00.0",
		.used_bytes = 1,
		.reserved_bytes = 2,
		.peak_used_bytes = 3,
		.peak_reserved_bytes = 4,
		.limit_bytes = UINT64_MAX,
		.overflow_bytes = 6,
		.managed_bytes = 11,
		.card_bytes = 12,
		.suspended_bytes = 13,
		.suspended_host_bytes = 14,
		.suspended_disk_bytes = 15,
		.traffic[CUMOOR_STATS_PEER_TO_DEVICE] = { 9, 10 },
		.tags[15] = { 7, "kv-cache" },
		.blocks[7] = { 8, 0, "weights" },
	};
	ck_assert(!client_has("devices/15"));
	ck_assert_int_eq(show_device(client.fd, 15), 0);
	ck_assert_int_eq(show_device(client.fd, 15), 0);
	ck_assert(!client_has("devices/0"));

	ck_assert_str_eq(client_text("devices/15/pci"), "0000:81:00.0");
	ck_assert_uint_eq(client_number("devices/15/used_bytes"), 1);
	ck_assert_uint_eq(client_number("devices/15/reserved_bytes"), 2);
	ck_assert_uint_eq(client_number("devices/15/peak_used_bytes"), 3);
	ck_assert_uint_eq(client_number("devices/15/peak_reserved_bytes"), 4);
	ck_assert_uint_eq(client_number("devices/15/limit_bytes"), UINT64_MAX);
	ck_assert_uint_eq(client_number("devices/15/overflow_bytes"), 6);
	ck_assert_uint_eq(client_number("devices/15/managed_bytes"), 11);
	ck_assert_uint_eq(client_number("devices/15/card_bytes"), 12);
	ck_assert_uint_eq(client_number("devices/15/suspended_bytes"), 13);
	ck_assert_uint_eq(client_number("devices/15/suspended_host_bytes"), 14);
	ck_assert_uint_eq(client_number("devices/15/suspended_disk_bytes"), 15);
	ck_assert_uint_eq(client_number("devices/15/places/15/bytes"), 16);
	ck_assert_uint_eq(client_number("devices/15/places/15/blocks"), 17);
	ck_assert_uint_eq(client_number("devices/15/places/15/block_mask"), 18);
	ck_assert_str_eq(client_text("devices/15/places/15/name"), "train.py:42");
	ck_assert_uint_eq(client_number("devices/15/peer_to_device_bytes"), 9);
	ck_assert_uint_eq(client_number("devices/15/peer_to_device_ns"), 10);
	ck_assert_uint_eq(client_number("devices/15/tags/15/bytes"), 7);
	ck_assert_str_eq(client_text("devices/15/tags/15/name"), "kv-cache");
	ck_assert_uint_eq(client_number("devices/15/blocks/7/bytes"), 8);
	ck_assert_str_eq(client_text("devices/15/blocks/7/tag"), "weights");
}
END_TEST

START_TEST(a_block_shows_its_age)
{
	struct cumoor_stats_block *blocks = client.stats->devices[0].blocks;
	uint64_t birth = now_ns() / 2, before, age;

	blocks[0].birth_ns = birth;
	blocks[1].birth_ns = UINT64_MAX;
	ck_assert_int_eq(show_device(client.fd, 0), 0);

	before = now_ns();
	age = client_number("devices/0/blocks/0/age_ms");
	ck_assert_uint_ge(age, (before - birth) / NS_PER_MS);
	ck_assert_uint_le(age, (now_ns() - birth) / NS_PER_MS);
	ck_assert_uint_eq(client_number("devices/0/blocks/1/age_ms"), 0);
	ck_assert_uint_eq(client_number("devices/0/blocks/2/age_ms"), 0);
}
END_TEST

START_TEST(a_label_stays_one_line_of_text)
{
	int id = pin_range(client.fd, memory(PAGE), PAGE, 0, "a b\n\033[2J\x9b\177%s");

	ck_assert_str_eq(client_text("pins/%d/label", id), "a b??[2J??%s");
}
END_TEST

/* That includes an odd sequence, as if the writer had stopped halfway. */
START_TEST(an_area_full_of_rubbish_stays_text)
{
	ck_assert_int_eq(show_device(client.fd, 15), 0);
	memset(client.stats, 0xff, sizeof(*client.stats));
	memset(map_places(), 0xff, sizeof(struct cumoor_stats_places));
	read_all_clients();
	ck_assert_int_gt(files_read, 2 * CUMOOR_STATS_TAGS + 3 * CUMOOR_STATS_BLOCKS);
	ck_assert_int_eq(bad_reads, 0);
	ck_assert_uint_eq(strlen(client_text("job")), CUMOOR_STATS_NAME_SIZE - 1);
	ck_assert_str_eq(client_text("rank"), "???????????????");
}
END_TEST

START_TEST(an_open_file_outlives_its_client)
{
	pid_t peer = peer_start(hold_pins);
	char path[128], byte;
	int file;

	snprintf(path, sizeof(path), "%s/clients/%ld/pins/0/label", CUMOOR_SYSFS_PATH,
		 client.id + 1);
	file = open(path, O_RDONLY);
	ck_assert_int_ge(file, 0);
	peer_kill(peer);
	ck_assert_int_eq(read(file, &byte, 1), -1);
	ck_assert_int_eq(errno, ENODEV);
}
END_TEST

START_TEST(reads_race_exits)
{
	pthread_t reader;

	client_close(&client);
	ck_assert_int_eq(pthread_create(&reader, NULL, read_until_done, NULL), 0);
	for (int i = 0; i < 30; i++) {
		pid_t peer = peer_start(hold_pins);
		int so_far = files_read;

		/* Each exit finds the reader at another place in the client's files. */
		await(files_read > so_far + i);
		peer_kill(peer);
	}
	done = true;
	ck_assert_int_eq(pthread_join(reader, NULL), 0);
	ck_assert_int_eq(bad_reads, 0);
	assert_nothing_pinned();
}
END_TEST

void sysfs_tests(struct cases *cases)
{
	add_for_all(cases, a_client_shows_who_it_is);
	add_for_all(cases, the_machines_total_sums_what_clients_claim);
	add_for_all(cases, a_device_is_shown_once_it_is_asked_for);
	add_for_all(cases, a_block_shows_its_age);
	add_for_all(cases, a_label_stays_one_line_of_text);
	add_for_all(cases, an_area_full_of_rubbish_stays_text);
	add_for_all(cases, an_open_file_outlives_its_client);
	add_for_all(cases, reads_race_exits);
}
