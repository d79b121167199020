// SPDX-License-Identifier: MIT
/* What an out-of-memory message blames, and that a job which follows its advice succeeds. */

#include <sys/mman.h>

#include "rig/files.h"
#include "rig/heap.h"
#include "rig/spy.h"

#define MESSAGE 1024
#define RANDOM_JOBS 24

/* Each run of a job is a process of its own, since settings are read once. */
static struct report {
	char message[MESSAGE];
	int steps; /* of a random job: the most that it takes, and then how many it has taken */
} * report;

static int (*job)(void);
static const char *first_settings, *advised_settings;
static size_t kept_bytes, asked_bytes;
static uint64_t job_seed;

/* Count the NAME=VALUE in @text, and perhaps @apply them. */
static int configure_all(const char *text, bool apply)
{
	char name[32], value[32];
	int count = 0;

	for (; (text = strstr(text, "CUMOOR_")); text++) {
		if (sscanf(text, "%31[A-Z_]=%31[0-9A-Za-z]", name, value) != 2)
			continue;
		if (apply)
			configure(name, value);
		count++;
	}
	return count;
}

static void run_job(void)
{
	expect_sparse_memory();
	use_host();
	capture_log();
	configure_all(first_settings, true);
	configure_all(advised_settings, true);
	start();
	snprintf(report->message, MESSAGE, "%s", job() ? cumoor_error() : "");
}

static const char *message_after(const char *advice)
{
	advised_settings = advice;
	OK(run_in_child(run_job));
	return report->message;
}

/* Run the job until it fails, then again for each sentence that has settings. */
static int follow_advice(char message[MESSAGE])
{
	char copy[MESSAGE], *rest = copy;
	int followed = 0;

	report = mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	report->steps = INT32_MAX;
	snprintf(message, MESSAGE, "%s", message_after(""));
	ck_assert_ptr_nonnull(strstr(message, "out of memory"));
	memcpy(copy, message, MESSAGE);
	for (const char *sentence; (sentence = strsep(&rest, "."));) {
		if (!configure_all(sentence, false))
			continue;
		ck_assert_msg(!*message_after(sentence), "%s\nthen: %s", message, report->message);
		followed++;
	}
	return followed;
}

static int keep_and_ask(void)
{
	void *ptr;

	alloc(kept_bytes, NULL);
	return cumoor_alloc(dev, asked_bytes, NULL, &ptr);
}

static int pin_and_ask(void)
{
	void *ptr;

	OK(cumoor_pinned_alloc(0, kept_bytes, &ptr));
	return cumoor_alloc(dev, asked_bytes, NULL, &ptr);
}

static int pin_twice(void)
{
	void *ptr;

	OK(cumoor_pinned_alloc(0, kept_bytes, &ptr));
	return cumoor_pinned_alloc(0, asked_bytes, &ptr);
}

static int free_and_ask(void)
{
	void *ptr;

	release(alloc(kept_bytes, NULL), NULL);
	return cumoor_alloc(dev, asked_bytes, NULL, &ptr);
}

/* A few bytes keep each of the pages. */
static int scatter_and_ask(void)
{
	void *blocks[256] = { 0 }, *ptr;

	for (size_t i = 0; i < kept_bytes / (128 * KIB); i++)
		blocks[i] = alloc(128 * KIB, NULL);
	for (size_t i = 0; i < kept_bytes / (128 * KIB); i++)
		if (i % 16)
			release(blocks[i], NULL);
	return cumoor_alloc(dev, asked_bytes, NULL, &ptr);
}

static const struct shortage {
	const char *settings;
	int (*job)(void);
	size_t kept_mib, asked_mib;
	int ways_out;
	const char *blamed, *spared;
} shortages[] = {
	{ "CUMOOR_DEVICE_LIMIT=64M", keep_and_ask, 48, 32, 2, "CUMOOR_DEVICE_LIMIT=1G", "card" },
	{ "CUMOOR_DEVICE_LIMIT=1G", keep_and_ask, 48, 70000, 1, "CUMOOR_DEVICE_LIMIT=71G", "card" },
	{ "CUMOOR_DEVICE_LIMIT=8M CUMOOR_HOST_MEMORY=100M", keep_and_ask, 8, 92, 2,
	  "CUMOOR_DEVICE_LIMIT=100M", "card" },
	{ "CUMOOR_HOST_MEMORY=64M", keep_and_ask, 48, 32, 1, "only 16.0 MiB free on the card",
	  "_LIMIT" },
	{ "CUMOOR_HOST_MEMORY=64M CUMOOR_OVERFLOW=8M", keep_and_ask, 70, 4, 1,
	  "CUMOOR_OVERFLOW=1G lets it use more", "_LIMIT" },
	{ "CUMOOR_HOST_MEMORY=64M CUMOOR_OVERFLOW=1G CUMOOR_PINNED_LIMIT=8M", keep_and_ask, 70, 4,
	  1, "pinned limit of 8.0 MiB", "CUMOOR_OVERFLOW" },
	{ "CUMOOR_HOST_MEMORY=64M CUMOOR_OVERFLOW=8M CUMOOR_PINNED_LIMIT=8M", pin_and_ask, 6, 68, 1,
	  "pinned limit of 8.0 MiB", "CUMOOR_OVERFLOW" },
	{ "CUMOOR_HOST_MEMORY=64M CUMOOR_PINNED_LIMIT=8M", keep_and_ask, 48, 32, 1,
	  "CUMOOR_OVERFLOW=1G together with CUMOOR_PINNED_LIMIT=1G", "DEVICE_LIMIT" },
	{ "CUMOOR_HOST_MEMORY=64M", keep_and_ask, 48, 70000, 0, "the job has only", "CUMOOR_" },
	{ "CUMOOR_HOST_MEMORY=40G", free_and_ask, 40000, 41000, 1, "CUMOOR_OVERFLOW=2G", "_LIMIT" },
	{ "CUMOOR_DEVICE_LIMIT=32M", scatter_and_ask, 32, 8, 2, "with 32.0 MiB reserved", "card" },
	{ "CUMOOR_DEVICE_LIMIT=8M CUMOOR_POOL=plain", keep_and_ask, 6, 6, 1,
	  "plain pool cannot overflow", "CUMOOR_OVERFLOW" },
	{ "CUMOOR_PINNED_LIMIT=8M", pin_twice, 6, 4, 1, "CUMOOR_PINNED_LIMIT=1G", "OVERFLOW" },
	{ "CUMOOR_PINNED_LIMIT=8M", pin_twice, 6, 70000, 0, "the job has only", "CUMOOR_" },
};

static void fake_host_memory(void)
{
	fake_machine();
	write_text("root/proc/meminfo", "MemTotal: 16777216 kB\n");
}

TEST_LOOP(the_real_limit_is_named_and_the_advice_works, ARRAY_SIZE(shortages))
{
	const struct shortage *shortage = &shortages[_i];
	char message[MESSAGE];
	int followed;

	fake_host_memory();
	first_settings = shortage->settings;
	job = shortage->job;
	kept_bytes = shortage->kept_mib * MIB;
	asked_bytes = shortage->asked_mib * MIB;
	followed = follow_advice(message);
	ck_assert_msg(followed == shortage->ways_out && strstr(message, shortage->blamed) &&
			      !strstr(message, shortage->spared),
		      "%s", message);
}

static int allocate_at_random(void)
{
	uint64_t seed = job_seed;
	void *blocks[1024] = { 0 };
	int err = 0, step;

	for (step = 0; step < report->steps && !err; step++) {
		void **block = &blocks[random_next(&seed) % (1 + step % ARRAY_SIZE(blocks))];
		size_t most = 64 * KIB << random_next(&seed) % 16;

		release(*block, NULL);
		err = cumoor_alloc(dev, 1 + random_next(&seed) % most, NULL, block);
	}
	report->steps = step;
	return err;
}

TEST_LOOP(the_advice_works_whatever_the_limits, RANDOM_JOBS)
{
	char settings[160], message[MESSAGE];
	uint64_t seed = job_seed = _i;
	int mib[4];

	for (size_t i = 0; i < ARRAY_SIZE(mib); i++)
		mib[i] = 2 + (int)(random_next(&seed) % (i < 2 ? 10000 : 2000));
	snprintf(settings, sizeof(settings),
		 "CUMOOR_HOST_MEMORY=%dM CUMOOR_DEVICE_LIMIT=%dM CUMOOR_OVERFLOW=%dM "
		 "CUMOOR_PINNED_LIMIT=%dM",
		 mib[0], mib[1], _i % 3 ? mib[2] : 0, mib[3]);
	fake_host_memory();
	first_settings = settings;
	job = allocate_at_random;
	ck_assert_msg(follow_advice(message), "%s", message);
}

TEST(a_limit_that_the_program_set_is_not_blamed_on_a_setting)
{
	void *ptr;

	start();
	OK(cumoor_limit_set(dev, 8 * MIB));
	FAILS(-ENOMEM, "1G in place of the device limit that the program set",
	      cumoor_alloc(dev, 10 * MIB, NULL, &ptr));
	ck_assert_ptr_null(strstr(cumoor_error(), "CUMOOR_DEVICE_LIMIT"));
	OK(cumoor_limit_set(NULL, 0));
	FAILS(-ENOMEM, "1G in place of the pinned limit that the program set",
	      cumoor_pinned_alloc(0, 1, &ptr));
}

TEST(a_refusal_is_not_blamed_on_a_limit)
{
	void *ptr;

	spy_install();
	start();
	spy.page_create.error = spy.host_register.error = -ENOMEM;
	spy.page_create.fail_always = spy.host_register.fail_always = true;
	FAILS(-ENOMEM, "The driver refused", cumoor_alloc(dev, MIB, NULL, &ptr));
	ck_assert_ptr_null(strstr(cumoor_error(), "_LIMIT"));
	FAILS(-ENOMEM, "The limit is not the cause", cumoor_pinned_alloc(0, MIB, &ptr));
}

TEST(a_rank_is_told_that_limits_are_divided)
{
	void *ptr;

	setenv("OMPI_COMM_WORLD_RANK", "0", 1);
	setenv("OMPI_COMM_WORLD_LOCAL_RANK", "0", 1);
	setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "2", 1);
	start_with_limit("8M");
	FAILS(-ENOMEM, "CUMOOR_DEVICE_LIMIT=1G for this rank",
	      cumoor_alloc(dev, 10 * MIB, NULL, &ptr));
}
