// SPDX-License-Identifier: MIT
/* The ways of reading that the other sweeps' small slots, two workers and tmpfs never take. */

#include "faults/sweep.h"

#define SIZE (2 * MIB + 777)

static unsigned char *bytes;
static void *block;
static int fd;

static void set_up(void)
{
	bytes = random_bytes(SIZE, 1);
	fd = open_data(bytes, SIZE);
}

static int attempt(void)
{
	block = NULL;
	TRY(cumoor_device_get(0, &dev));
	TRY(cumoor_alloc(dev, SIZE, NULL, &block));
	return cumoor_read(dev, block, SIZE, fd, 0, NULL);
}

static bool file_is_mapped(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char line[512];

	while (!found && fgets(line, sizeof(line), maps))
		found = strstr(line, "/data-");
	fclose(maps);
	return found;
}

static void check(int err)
{
	HOLDS(!file_is_mapped());
	if (!err)
		assert_holds(block, bytes, SIZE, NULL);
	if (block)
		release(block, NULL);
}

static void set_up_large_slots(void)
{
	configure("CUMOOR_IO_SLOT", "1M");
	set_up();
}

static void uncache_file(void)
{
	uncache(fd);
}

/* Each kind of call fails once. Afterwards this shows that both ways were taken. */
TEST_LOOP(a_read_that_is_fetched_and_mapped_is_right_or_leaves_nothing, 3)
{
	enter_scratch();
	sweep(&(struct scene){ set_up_large_slots, uncache_file, attempt, check }, _i);
	ck_assert_uint_ge(cached_bytes(fd), SIZE);
	read_faults.bad_offset = 100;
	OK(attempt());
	check(0);
}

static void set_up_many_workers(void)
{
	configure("CUMOOR_IO_THREADS", "6");
	set_up();
}

/* Each driver call fails once. Only in a new process does a worker pin the second block. */
TEST_LOOP(a_read_whose_slots_come_in_two_blocks_is_right_or_leaves_nothing, 2)
{
	sweep(&(struct scene){ set_up_many_workers, NULL, attempt, check }, _i ? 7 : 1);
}
