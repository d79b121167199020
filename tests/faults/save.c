// SPDX-License-Identifier: MIT
/* A save of tensors in every kind of memory, as shards over a private single file. */

#include <sys/stat.h>

#include "checkpoint/checkpoint.h"
#include "faults/sweep.h"

#define UNIT (70 * KIB)

static struct checkpoint *checkpoint;
static const char *const metadata[] = { "step", "7", NULL };
static const struct cumoor_save_options sharded = { sizeof(sharded), metadata,
						    .shard_bytes = 5 * UNIT };

static void set_up(void)
{
	start();
}

static void before(void)
{
	checkpoint = checkpoint_new(1, KIB);
	OK(mkdir("f", 0777) && errno != EEXIST);
	OK(cumoor_save(dev, "f/model.safetensors", checkpoint->entries, TENSORS, NULL, NULL));
	OK(chmod("f/model.safetensors", 0600));
	/* Nothing is left of the turn before. */
	HOLDS(count_files("f/{*,.cumoor*}") == 1);
	checkpoint_free(checkpoint);
	checkpoint = checkpoint_new(2, UNIT);
}

static int save_now(void)
{
	return cumoor_save(dev, "f", checkpoint->entries, TENSORS, &sharded, NULL);
}

static int save_in_background(void)
{
	struct cumoor_request *request;

	TRY(cumoor_save_async(dev, "f", checkpoint->entries, TENSORS, &sharded, NULL, &request));
	return cumoor_request_wait(request, NULL);
}

static void check(int err)
{
	bool in_doubt = err && strstr(cumoor_error(), "may have taken effect");
	struct stat st;

	HOLDS(version_at("f") == (err ? 1 : 2) || in_doubt);
	if (err)
		return;
	HOLDS(!stat("f/model.safetensors.index.json", &st) && (st.st_mode & 0777) == 0600);
	checkpoint_free(checkpoint);
}

SWEEP(a_save_is_whole_or_leaves_the_previous_checkpoint, set_up, before, save_now, check)
SWEEP(so_is_one_in_the_background, set_up, before, save_in_background, check)

/* It is large enough to be freed on another thread. Being a hole, it takes no time to write. */
static void before_large(void)
{
	write_text("m", "");
	OK(truncate("m", 16 * MIB));
}

static int save_over_large(void)
{
	static const uint64_t size = 3;

	return cumoor_save(NULL, "m", &(struct cumoor_entry){ "a", "U8", &size, 1, "abc" }, 1, NULL,
			   NULL);
}

static void check_large(int err)
{
	struct stat st;

	HOLDS(!stat("m", &st) && (err || st.st_size < (off_t)MIB));
	while (count_threads("cumoor-delete"))
		usleep(100);
	HOLDS(!strstr(read_text("/proc/self/maps"), "/m (deleted)"));
}

TEST_LOOP(a_large_file_that_is_replaced_is_let_go, 2)
{
	sweep(&(struct scene){ set_up, before_large, save_over_large, check_large }, 2 * _i);
}
