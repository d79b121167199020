// SPDX-License-Identifier: MIT
/* A large checkpoint that is replaced has its blocks freed on another thread. */

#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "checkpoint/checkpoint.h"

#define SIZE (17 * MIB)

static const uint64_t size = SIZE;
static struct cumoor_entry entry = { "w", "U8", &size, 1, NULL };

static uint64_t used(void)
{
	struct statvfs fs;

	OK(statvfs("f", &fs));
	return (fs.f_blocks - fs.f_bfree) * fs.f_bsize;
}

static int save(bool sharded)
{
	entry.ptr = entry.ptr ? entry.ptr : random_bytes(SIZE, 1);
	return cumoor_save(NULL, sharded ? "f" : "f/model.safetensors", &entry, 1,
			   sharded ? SHARDED : NULL, NULL);
}

/* The thread's mappings are of one byte. Its call to unmap one gets no answer. */
static void *let_others_unmap(void *data)
{
	int listener;

	while (!(listener = *(atomic_int *)data))
		usleep(100);
	for (;;) {
		struct seccomp_notif call = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		if (call.data.args[1] == 1)
			continue;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
		      &(struct seccomp_notif_resp){ .id = call.id,
						    .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
	}
	return NULL;
}

static void stall_deletions(void)
{
	static atomic_int listener;
	pthread_t thread;

	OK(pthread_create(&thread, NULL, let_others_unmap, &listener));
	listener = halt_system_call(SYS_munmap);
}

static int stay[2]; /* the processes below live until this pipe is closed */

/* A process whose save has returned, and whose deletion never ends. It has a child of its own. */
static pid_t start_stalled_save(bool sharded)
{
	int ready[2] = { 0 };
	pid_t child;
	char byte;

	OK(pipe(ready) || pipe(stay));
	child = fork();
	if (!child) {
		close(stay[1]);
		stall_deletions();
		OK(save(sharded));
		if (fork())
			ck_assert(write(ready[1], "", 1) == 1);
		_exit((int)read(stay[0], &byte, 1));
	}
	close(ready[1]);
	ck_assert(read(ready[0], &byte, 1) == 1);
	return child;
}

static void kill_and_wait(pid_t child)
{
	OK(kill(child, SIGKILL));
	ck_assert(waitpid(child, NULL, 0) == child);
}

TEST_LOOP(the_names_go_at_once_and_the_blocks_at_the_latest_with_the_process, 4)
{
	pid_t child;

	mount_small("f", "size=64m");
	OK(save(_i / 2));
	child = start_stalled_save(_i % 2);
	ck_assert_uint_eq(count_files("f/{*,.cumoor*}"), 1 + _i % 2);
	ck_assert_uint_gt(used(), 2 * SIZE);
	kill_and_wait(child);
	/* The kernel may release a process's mappings a moment after it has reported its end. */
	for (int ms = 0; ms < 10000 && used() >= SIZE + MIB; ms++)
		usleep(1000);
	ck_assert_uint_lt(used(), SIZE + MIB);
}

TEST(on_a_disk_that_is_nearly_full_the_room_is_there_on_return)
{
	pid_t child;

	mount_small("f", "size=40m");
	OK(save(false));
	child = start_stalled_save(false);
	ck_assert_uint_lt(used(), SIZE + MIB);
	kill_and_wait(child);
}

static bool an_old_file_is_kept(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char line[512];

	while (fgets(line, sizeof(line), maps))
		found |= !!strstr(line, "model.safetensors (deleted)");
	fclose(maps);
	return found;
}

static bool replace_meanwhile(uint64_t done, uint64_t total, void *replaced)
{
	if (*(bool *)replaced)
		return true;
	*(bool *)replaced = true;
	OK(save(false));
	usleep(150 * 1000);
	ck_assert(an_old_file_is_kept());
	return true;
}

TEST(the_blocks_are_freed_once_no_save_is_writing)
{
	bool replaced = false;

	enter_scratch();
	skip_unless_scratch_is_a_disk();
	OK(mkdir("f", 0777) ?: save(false));
	OK(save_version("other", 1, OPTIONS(.progress = replace_meanwhile, .data = &replaced)));
	ck_assert(replaced);
	while (an_old_file_is_kept())
		usleep(1000);
}

static void *kill_soon(void *child)
{
	usleep(100 * 1000);
	kill_and_wait(*(pid_t *)child);
	close(stay[1]);
	return NULL;
}

/* The other process's lock stays with its child, so that has to end as well. */
TEST(a_save_that_finds_the_disk_full_waits_for_a_deletion_in_another_process)
{
	const uint64_t larger = 2 * SIZE;
	const struct cumoor_entry other = { "w", "U8", &larger, 1, random_bytes(larger, 1) };
	pthread_t thread;
	pid_t child;

	mount_small("f", "size=60m");
	OK(save(false));
	child = start_stalled_save(false);
	OK(pthread_create(&thread, NULL, kill_soon, &child));
	OK(cumoor_save(NULL, "f/other", &other, 1, NULL, NULL));
	OK(pthread_join(thread, NULL));
}
