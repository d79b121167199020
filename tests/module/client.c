// SPDX-License-Identifier: MIT
/* The library as a client of cumoor.ko. `make check-vm` runs these in a guest that has it. */

#include <fcntl.h>
#include <glob.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../../kmod/uapi/cumoor_ioctl.h"
#include "rig/files.h"
#include "rig/spy.h"

#define SIZE (2 * MIB)
#define SYSFS "/sys/class/misc/cumoor/"
#define NOBODY 65534

static char cgroup[64];

static void need_module(void)
{
	if (access("/dev/cumoor", R_OK | W_OK))
		skip("the kernel module is not loaded");
	use_host();
	enter_scratch();
}

/* Of the only client; "" if it has no such file. */
static const char *client_text(const char *name)
{
	const char *text = "";
	char pattern[128];
	glob_t found;

	snprintf(pattern, sizeof(pattern), SYSFS "clients/*/%s", name);
	if (!glob(pattern, 0, NULL, &found)) {
		ck_assert_uint_eq(found.gl_pathc, 1);
		text = read_text(found.gl_pathv[0]);
		globfree(&found);
	}
	return text;
}

static uint64_t client_number(const char *name)
{
	return strtoull(client_text(name), NULL, 10);
}

/*
 * What the process claims is published a moment later, and a device's files appear one by one. The
 * test's timeout bounds these.
 */
static void await_claim(const char *name, uint64_t value)
{
	while (client_number(name) != value)
		usleep(10000);
}

static const char *awaited_text(const char *name)
{
	const char *text;

	while (!*(text = client_text(name)))
		usleep(10000);
	return text;
}

static void *pin(size_t size)
{
	void *ptr;

	OK(cumoor_pinned_alloc(0, size, &ptr));
	return ptr;
}

static void enter_budget(size_t bytes)
{
	char procs[96];

	if (geteuid())
		skip("a budget needs root");
	snprintf(cgroup, sizeof(cgroup), "/sys/fs/cgroup/test-%d", getpid());
	snprintf(procs, sizeof(procs), "%s/cgroup.procs", cgroup);
	write_text(procs, "0");
	OK(cumoor_budget_set(cgroup, bytes));
}

TEST(staging_memory_is_pinned_on_the_devices_node)
{
	need_module();
	if (!getenv("PCI_DEVICE"))
		skip("PCI_DEVICE names no device on node 1");
	configure("CUMOOR_HOST_PCI", getenv("PCI_DEVICE"));
	configure("CUMOOR_IO_SLOT", "256K");
	start();
	assert_copies(random_bytes(SIZE, 1), SIZE);
	ck_assert_str_eq(client_text("pins/*/nodes"), "1\n");
	ck_assert_str_eq(client_text("pins/*/label"), "pinned pool\n");
	ck_assert_uint_eq(client_number("pinned_bytes"), pinned_stats().reserved_bytes);
	OK(cumoor_trim(NULL, 0));
	ck_assert_uint_eq(client_number("pin_count"), 0);
}

TEST(a_devices_blocks_show_in_sysfs)
{
	need_module();
	setenv("SLURM_JOB_ID", "4411", 1);
	setenv("SLURM_PROCID", "3", 1);
	start();
	OK(cumoor_tag_set("weights"));
	alloc(5 * MIB, NULL);
	OK(cumoor_tag_set("kv-cache"));
	alloc(3 * MIB, NULL);
	alloc(4 * MIB, NULL);
	await_claim("devices/0/tags/0/bytes", 7 * MIB);
	await_claim("devices/0/used_bytes", 12 * MIB);
	await_claim("devices/0/blocks/2/bytes", 3 * MIB);
	ck_assert_str_eq(awaited_text("devices/0/tags/0/name"), "kv-cache\n");
	ck_assert_str_eq(awaited_text("devices/0/blocks/0/tag"), "weights\n");
	ck_assert(client_number("job") == 4411 && client_number("rank") == 3);
}

TEST(past_memlock_the_library_warns_once_and_goes_on_unaccounted)
{
	const char *log = capture_log();

	need_module();
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ SIZE, SIZE }));
	if (!geteuid())
		OK(setuid(NOBODY));
	pin(SIZE);
	ck_assert(!*log);
	pin(SIZE);
	pin(SIZE);
	ck_assert(strstr(log, "memlock limit of 2.0 MiB") && !strchr(log, '\n')[1]);
	ck_assert_uint_eq(client_number("pinned_bytes"), SIZE);
	await_claim("unaccounted_bytes", 2 * SIZE);
}

TEST(a_process_past_its_users_clients_is_told_which_limit_that_is)
{
	struct cumoor_ioc_attach attach = { .version = CUMOOR_ABI_VERSION };
	void *ptr;

	need_module();
	while (!ioctl(open(CUMOOR_DEVICE_PATH, O_RDWR), CUMOOR_IOC_ATTACH, &attach))
		;
	ck_assert_int_eq(errno, ENOSPC);
	FAILS(-EMFILE, "max_user_clients", cumoor_pinned_alloc(0, SIZE, &ptr));
}

TEST(too_many_pins_under_a_budget_do_not_pass_for_a_full_pool)
{
	const char *parameter = "/sys/module/cumoor/parameters/max_user_pins";
	void *ptr;
	int err;

	need_module();
	enter_budget(4 * SIZE);
	write_text(parameter, "0");
	err = cumoor_pinned_alloc(0, SIZE, &ptr);
	write_text(parameter, "65536");
	FAILS(-EMFILE, "max_user_pins", err);
}

TEST(a_budget_shrinks_staging_and_then_fails_clearly)
{
	const char *log = capture_log();
	void *ptr;

	need_module();
	enter_budget(3 * SIZE);
	start();
	assert_copies(random_bytes(SIZE, 1), SIZE);
	ck_assert(strstr(log, "pinned memory is short"));
	pin(3 * SIZE);
	FAILS(-EDQUOT, "have pinned 6.0 MiB of their budget of 6.0 MiB",
	      cumoor_pinned_alloc(0, 1, &ptr));
	FAILS(-EDQUOT, "budget", cumoor_register(random_bytes(SIZE, 1), SIZE));
	FAILS(-EDQUOT, "cannot stage",
	      cumoor_copy(dev, alloc(SIZE, NULL), random_bytes(SIZE, 1), SIZE, NULL));
	OK(cumoor_budget_remove(cgroup));
	pin(SIZE);
}

TEST(overflow_pages_are_charged)
{
	void *block, *ptr;

	need_module();
	enter_budget(2 * SIZE);
	capture_log();
	configure("CUMOOR_OVERFLOW", "1G");
	start_with_limit("2M");
	block = alloc(3 * SIZE, NULL);
	ck_assert_uint_eq(client_number("charged_bytes"), 2 * SIZE);
	FAILS(-EDQUOT, "budget", cumoor_alloc(dev, SIZE, NULL, &ptr));
	release(block, NULL);
	OK(cumoor_trim(dev, 0));
	ck_assert_uint_eq(client_number("charged_bytes"), 0);
}

static unsigned char *start_with_cache(void)
{
	need_module();
	spy_install();
	configure("CUMOOR_REGISTER_CACHE", "5M");
	start();
	/* Apart from other mappings, whose changes could make its pin stale. */
	return random_bytes(4 * SIZE, 1) + SIZE;
}

/* A registration outlives free(), and the address comes back with other pages. */
TEST_LOOP(a_stale_registration_is_never_used, 4)
{
	unsigned char *bytes = start_with_cache();

	capture_log();
	if (_i / 2)
		OK(cumoor_register(bytes, SIZE));
	assert_copies(bytes, SIZE);
	assert_copies(bytes + 5, MIB);
	ck_assert(spy.host_register.calls == 1 && !count_threads("cumoor-stage"));
	if (_i % 2)
		OK(madvise(bytes + MIB, 4 * KIB, MADV_DONTNEED));
	else
		ck_assert(mmap(bytes, SIZE, PROT_READ | PROT_WRITE,
			       MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == bytes);
	ck_assert_uint_eq(client_number("pins/*/stale"), 1);
	assert_copies(bytes, SIZE);
	/* The cache registers again. The caller's own registration is left alone, and staged past.
	 */
	ck_assert_int_eq(count_threads("cumoor-stage") > 0, _i / 2);
	ck_assert_uint_eq(client_number("pins/0/stale"), _i / 2);
	ck_assert_uint_eq(spy.host_register.calls, 2);
}

TEST(the_cache_evicts_the_least_recently_used_and_a_trim_empties_it)
{
	unsigned char *first = start_with_cache(), *second = random_bytes(4 * SIZE, 2) + SIZE;
	unsigned char *third = random_bytes(4 * SIZE, 3) + SIZE;

	assert_copies(first, SIZE);
	assert_copies(second, SIZE);
	assert_copies(first, SIZE);
	assert_copies(third, SIZE);
	assert_copies(first, SIZE);
	ck_assert(spy.host_register.calls == 3 && spy.registrations == 2);
	OK(cumoor_trim(NULL, 0));
	ck_assert(!spy.registrations && !client_number("pin_count"));
}

TEST(the_cache_gives_way_under_a_budget)
{
	unsigned char *bytes = start_with_cache();

	enter_budget(2 * SIZE);
	assert_copies(bytes, SIZE);
	pin(2 * SIZE);
	ck_assert_str_eq(client_text("pins/*/label"), "pinned pool\n");
}

TEST(cached_memory_is_still_the_callers_on_return_and_read_only_memory_is_staged)
{
	unsigned char *bytes = start_with_cache();
	void *block = alloc(SIZE, NULL);

	capture_log();
	for (int i = 0; i < 2; i++) {
		memcpy(bytes, random_bytes(SIZE, 9), SIZE);
		OK(cumoor_copy(dev, block, bytes, SIZE, NULL));
		memset(bytes, 0, SIZE);
		assert_holds(block, random_bytes(SIZE, 9), SIZE, NULL);
	}
	bytes = random_bytes(SIZE, 5);
	OK(mprotect(bytes, SIZE, PROT_READ));
	assert_copies(bytes, SIZE);
}

static const struct cumoor_platform *host;

static int copy_nothing(void *ctx, void *dst, const void *src, size_t size, cumoor_stream s)
{
	return 0;
}

/* With no work to wait for, the platform makes no system call, so any at all is the library's. */
static void hit_with_system_calls_forbidden(void)
{
	unsigned char *bytes = random_bytes(4 * SIZE, 1) + SIZE;
	struct cumoor_platform table = *host;
	void *block;
	int err = 0;

	table.name = "idle";
	table.copy = copy_nothing;
	OK(cumoor_platform_register(&table));
	configure("CUMOOR_PLATFORM", "idle");
	configure("CUMOOR_REGISTER_CACHE", "5M");
	/* The library's threads take locks at each tick, and a copy that met one would yield. */
	refuse_system_call(SYS_clone3, EAGAIN);
	refuse_system_call(SYS_clone, EAGAIN);
	start();
	block = alloc(SIZE, NULL);
	for (int i = 0; i < 100; i++)
		OK(cumoor_copy(dev, block, bytes, SIZE, NULL));
	forbid_system_calls();
	for (int i = 0; i < 100; i++)
		err |= cumoor_copy(dev, block, bytes, SIZE, NULL);
	syscall(SYS_exit_group, err != 0);
}

TEST(a_cache_hit_makes_no_system_call)
{
	need_module();
	OK(cumoor_platform_find("host", &host));
	ck_assert_int_eq(run_in_child(hit_with_system_calls_forbidden), 0);
}

static int count_budget(const char *path, uint64_t limit, uint64_t used, void *found)
{
	*(int *)found += strstr(cgroup, path) && limit == SIZE && used == SIZE;
	return 0;
}

TEST(budgets_are_listed_and_bad_ones_explained)
{
	int found = 0;

	need_module();
	enter_budget(SIZE);
	pin(SIZE);
	OK(cumoor_budgets_walk(count_budget, &found));
	ck_assert_int_eq(found, 1);
	FAILS(-EINVAL, "not a folder of cgroup v2", cumoor_budget_set("/proc", SIZE));
	FAILS(-ENOENT, "cannot open", cumoor_budget_set("/sys/fs/cgroup/none", SIZE));
	FAILS(-ENOENT, "no such budget", cumoor_budget_remove("/sys/fs/cgroup"));
	OK(setuid(NOBODY));
	FAILS(-EPERM, "CAP_SYS_ADMIN", cumoor_budget_remove(cgroup));
}
