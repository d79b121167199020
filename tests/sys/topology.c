// SPDX-License-Identifier: MIT
#include <sched.h>
#include <sys/mman.h>

#include "rig/files.h"

static struct cumoor_system_info system_info(void)
{
	struct cumoor_system_info info = { .struct_size = sizeof(info) };

	OK(cumoor_system_info(&info));
	return info;
}

TEST(nodes_are_read_from_sysfs)
{
	struct cumoor_node_info node = { .struct_size = sizeof(node) };

	use_host();
	fake_machine();
	ck_assert_int_eq(system_info().nodes, 3);
	OK(cumoor_node_info(1, &node));
	ck_assert(node.usable && !node.cpus && node.memory_bytes == 2 * MIB);
	OK(cumoor_node_info(2, &node));
	ck_assert(!node.usable);
	FAILS(-ENODEV, "no node 3", cumoor_node_info(3, &node));
}

TEST(a_devices_node_comes_from_its_pci_address_not_its_ordinal)
{
	struct cumoor_device_info info = { .struct_size = sizeof(info) };

	use_host();
	fake_machine();
	configure("CUMOOR_HOST_PCI", "0000:81:00.0,0000:01:00.0");
	configure("CUMOOR_DEVICES", "1,0");
	OK(cumoor_device_info(0, &info));
	ck_assert(info.ordinal == 1 && info.node == -1);
	OK(cumoor_device_info(1, &info));
	ck_assert(info.ordinal == 0 && info.node == 1);
}

TEST(the_tightest_cgroup_v2_ancestor_decides)
{
	use_host();
	fake_machine();
	write_text("root/proc/self/cgroup", "0::/job/step\n");
	write_text("root/sys/fs/cgroup/job/cpu.max", "50000 100000\n");
	write_text("root/sys/fs/cgroup/job/memory.max", "8589934592\n");
	write_text("root/sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
	write_text("root/sys/fs/cgroup/job/step/memory.max", "max\n");
	ck_assert_int_eq(system_info().cpus, 1);
	ck_assert_uint_eq(pinned_stats().limit_bytes, 4 * GIB);
}

TEST(cgroup_v1_is_read_too_even_where_only_its_top_is_mounted)
{
	use_host();
	fake_machine();
	write_text("root/proc/self/cgroup",
		   "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:cpuset:/\n");
	write_text("root/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
	write_text("root/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
	write_text("root/sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648\n");
	ck_assert_int_eq(system_info().cpus, 1);
	ck_assert_uint_eq(system_info().memory_bytes, 2 * GIB);
}

TEST(cgroup_v2_is_read_where_it_is_mounted_beside_v1)
{
	use_host();
	fake_machine();
	write_text("root/proc/self/cgroup", "1:cpuset:/\n0::/job\n");
	write_text("root/sys/fs/cgroup/unified/cgroup.controllers", "memory\n");
	write_text("root/sys/fs/cgroup/unified/job/memory.max", "2147483648\n");
	ck_assert_uint_eq(system_info().memory_bytes, 2 * GIB);
}

TEST(the_default_pinned_limit_is_at_most_64_gib)
{
	use_host();
	fake_machine();
	ck_assert_uint_eq(pinned_stats().limit_bytes, 64 * GIB);
}

static void copy_something(void)
{
	start();
	OK(cumoor_copy(dev, alloc(32 * MIB, NULL), random_bytes(32 * MIB, 1), 32 * MIB, NULL));
}

TEST(workers_keep_to_the_cpu_quota)
{
	fake_machine();
	capture_log();
	write_text("root/proc/self/cgroup", "0::/\n");
	write_text("root/sys/fs/cgroup/cpu.max", "100000 100000\n");
	copy_something();
	ck_assert_int_eq(count_threads("cumoor-stage"), 1);
}

TEST(workers_keep_to_the_affinity)
{
	cpu_set_t one, theirs;
	pid_t worker;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	OK(sched_setaffinity(0, sizeof(one), &one));
	copy_something();
	ck_assert_int_eq(find_threads("cumoor-stage", &worker), 1);
	OK(sched_getaffinity(worker, sizeof(theirs), &theirs));
	ck_assert(CPU_EQUAL(&one, &theirs));
}

static const struct {
	const char *workers, *cache;
	size_t slots, size; /* of the first four workers, which are all that a small copy pins */
} slot_cases[] = {
	{ "8", "307200K\n", 8, 4 * MIB },
	{ "14", "307200K\n", 8, 2 * MIB },
	{ "14", "107520K\n", 8, MIB },
	{ "4", "32768K\n", 16, 4 * MIB }, /* which bypass it */
};

TEST_LOOP(slots_are_sized_by_the_processors_cache, ARRAY_SIZE(slot_cases))
{
	fake_machine();
	capture_log();
	write_text("root/sys/devices/system/cpu/cpu0/cache/index3/size", slot_cases[_i].cache);
	configure("CUMOOR_IO_THREADS", slot_cases[_i].workers);
	copy_something();
	ck_assert_uint_eq(pinned_stats().peak_reserved_bytes,
			  slot_cases[_i].slots * slot_cases[_i].size + 2 * MIB);
}

#define HUGE_PAGES "root/sys/kernel/mm/transparent_hugepage/"

TEST(pinned_memory_starts_at_a_huge_page_of_the_kernels_size)
{
	skip_unless_madvise_works();
	fake_machine();
	capture_log();
	write_text(HUGE_PAGES "enabled", "always [madvise] never\n");
	write_text(HUGE_PAGES "hpage_pmd_size", "33554432\n");
	start();
	for (int i = 0; i < 3; i++) {
		unsigned char present[2];
		char *block;

		OK(cumoor_pinned_alloc(0, 34 * MIB, (void **)&block));
		ck_assert_uint_eq((uintptr_t)block % (32 * MIB), 0);
		OK(mincore(block + 34 * MIB - getpagesize(), 1, present));
		ck_assert(*present & 1);
	}
}

static const struct {
	const char *all, *largest, *small; /* NULL for a file that the kernel lacks */
	bool on;
} huge_settings[] = {
	{ "[always]", NULL, NULL, true },
	{ "[never]", NULL, NULL, false },
	{ "[madvise]", "[inherit]", "[never]", true },
	{ "[never]", "[inherit]", "[inherit]", false },
	{ "[never]", "[inherit]", "[madvise]", true },
	{ "[always]", "[never]", "[never]", false },
};

TEST_LOOP(each_size_of_huge_page_may_have_its_own_setting, ARRAY_SIZE(huge_settings))
{
	use_host();
	fake_machine();
	write_text(HUGE_PAGES "hpage_pmd_size", "536870912\n");
	write_text(HUGE_PAGES "enabled", huge_settings[_i].all);
	if (huge_settings[_i].largest) {
		write_text(HUGE_PAGES "hugepages-524288kB/enabled", huge_settings[_i].largest);
		write_text(HUGE_PAGES "hugepages-2048kB/enabled", huge_settings[_i].small);
	}
	ck_assert_int_eq(system_info().huge_pages, huge_settings[_i].on);
}
