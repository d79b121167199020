// SPDX-License-Identifier: MIT
#include <numaif.h>
#include <sys/syscall.h>

#include "rig/files.h"
#include "rig/kernel.h"
#include "rig/spy.h"

static void *pin(int node, size_t size)
{
	void *ptr;

	OK(cumoor_pinned_alloc(node, size, &ptr));
	return ptr;
}

static int node_of(const void *ptr)
{
	struct cumoor_block found = { .struct_size = sizeof(found) };

	OK(cumoor_block_find(ptr, &found));
	ck_assert_ptr_null(found.dev);
	return found.node;
}

static enum cumoor_memory kind_of(const void *ptr)
{
	enum cumoor_memory kind;

	OK(PLATFORM(classify, ptr, &kind));
	return kind;
}

TEST(pinned_memory_is_pinned_and_on_its_node)
{
	void *block;
	int node = -1;

	start();
	OK(cumoor_pinned_alloc_near(dev, 3 * MIB, &block));
	ck_assert_int_eq(kind_of(block), CUMOOR_MEMORY_PINNED);
	if (get_mempolicy(&node, NULL, 0, block, MPOL_F_NODE | MPOL_F_ADDR))
		skip("get_mempolicy is refused here");
	ck_assert_int_eq(node, node_of(block));
	ck_assert_ptr_null(pin(0, 0));
	OK(cumoor_pinned_free(NULL));
	OK(cumoor_pinned_free(block));
	FAILS(-EINVAL, "freed already", cumoor_pinned_free(block));
}

/* The risk: a request of 20.4 GiB pins 32 GiB. */
TEST(a_request_is_not_rounded_to_a_power_of_two)
{
	pin(0, 163 * MIB + 1);
	ck_assert_uint_eq(pinned_stats().reserved_bytes, 164 * MIB);
}

/* The risk: a request for node 1 gets node 0's pool, or a block that was freed there. */
TEST(each_node_has_its_own_pool)
{
	void *first, *near;

	use_host();
	fake_machine();
	capture_log();
	configure("CUMOOR_HOST_PCI", "0000:81:00.0");
	first = pin(0, MIB);
	OK(cumoor_pinned_free(first));
	ck_assert_int_eq(node_of(pin(1, MIB)), 1);
	ck_assert_ptr_eq(pin(0, MIB), first);
	start();
	OK(cumoor_pinned_alloc_near(dev, 256, &near));
	ck_assert_int_eq(node_of(near), 1);
}

TEST(an_unknown_node_means_the_first_usable_one)
{
	use_host();
	fake_machine();
	capture_log();
	write_text("root/proc/self/status", "Name:\tx\nMems_allowed_list:\t1-2\n");
	ck_assert_int_eq(node_of(pin(-1, 256)), 1);
	ck_assert_int_eq(node_of(pin(0, 256)), 1);
	ck_assert_int_eq(node_of(pin(2, 256)), 1);
	ck_assert_int_eq(node_of(pin(5000, 256)), 1);
}

/* The risk: pinned memory grows until the host freezes. */
TEST(one_limit_covers_all_nodes)
{
	void *ptr;

	use_host();
	fake_machine();
	capture_log();
	configure("CUMOOR_PINNED_LIMIT", "16M");
	OK(cumoor_pinned_free(pin(0, 12 * MIB)));
	pin(1, 10 * MIB);
	FAILS(-ENOMEM, "10.0 MiB in use of a 16.0 MiB limit. Largest places: 10.0 MiB from ",
	      cumoor_pinned_alloc(0, 8 * MIB, &ptr));
	ck_assert_ptr_nonnull(strstr(cumoor_error(), "). CUMOOR_PINNED_LIMIT"));
	ck_assert_uint_le(pinned_stats().peak_reserved_bytes, 16 * MIB);
}

/* The risk: pinned memory is never given back. */
TEST(idle_pinned_memory_goes_back)
{
	spy_install();
	for (size_t size = 100 * MIB; size < 120 * MIB; size += 2 * MIB)
		OK(cumoor_pinned_free(pin(0, size)));
	ck_assert_uint_le(pinned_stats().peak_reserved_bytes, 400 * MIB);
	OK(cumoor_trim(NULL, 0));
	ck_assert(!pinned_stats().reserved_bytes && !spy.registrations);
}

TEST(small_and_large_blocks_do_not_unpin_each_other)
{
	uint64_t calls = 0;

	start();
	for (int round = 0; round < 2; round++) {
		calls = pinned_stats().driver_calls;
		OK(cumoor_pinned_free(pin(0, 300 * MIB)));
		OK(cumoor_pinned_free(pin(0, 4)));
	}
	ck_assert_uint_eq(pinned_stats().driver_calls, calls);
}

/* The risk: one registration of 2 GiB or more fails on some drivers. */
TEST(a_region_too_large_to_register_is_registered_in_pieces)
{
	size_t size = 2 * GIB + 2 * MIB, edge;
	unsigned char *bytes = random_bytes(2 * MIB, 1), *pinned;
	void *block;

	spy_install();
	spy.largest_register = 2 * GIB - 1;
	start();
	pinned = pin(0, size);
	ck_assert_int_ge(spy.registrations, 3);
	edge = GIB - (uintptr_t)pinned % GIB;
	memcpy(pinned + edge - MIB, bytes, 2 * MIB);
	block = alloc(2 * MIB, NULL);
	OK(cumoor_copy(dev, block, pinned + edge - MIB, 2 * MIB, NULL));
	assert_holds(block, bytes, 2 * MIB, NULL);
	OK(cumoor_pinned_free(pinned));
	OK(cumoor_trim(NULL, 0));
	ck_assert_int_eq(spy.registrations, 0);
}

TEST(a_failed_registration_leaves_nothing)
{
	void *ptr;

	spy_install();
	spy.host_register.fail_in = 1;
	FAILS(-EIO, "cannot pin 2.0 MiB", cumoor_pinned_alloc(0, 1, &ptr));
	ck_assert_uint_eq(pinned_stats().reserved_bytes, 0);
	pin(0, 1);
}

TEST(with_pinning_off_the_memory_is_plain_and_transfers_work)
{
	unsigned char *bytes = random_bytes(5 * MIB, 1);
	void *block;

	configure("CUMOOR_PINNING", "off");
	start();
	ck_assert_int_eq(kind_of(pin(0, MIB)), CUMOOR_MEMORY_PAGEABLE);
	block = alloc(5 * MIB, NULL);
	OK(cumoor_read(dev, block, 5 * MIB, open_data(bytes, 5 * MIB), 0, NULL));
	assert_holds(block, bytes, 5 * MIB, NULL);
}

/* The risk: a default container refuses mbind. */
TEST(placement_falls_back_to_first_touch)
{
	const char *log = capture_log();

	use_host();
	fake_machine();
	refuse_system_call(SYS_mbind, EPERM);
	memset(pin(0, 4 * MIB), 1, 4 * MIB);
	ck_assert(strstr(log, "first touch"));
}

TEST(a_block_is_not_reused_while_a_copy_reads_it)
{
	unsigned char *bytes = random_bytes(MIB, 1);
	void *pinned, *other, *block;
	struct gate *gate;

	start();
	block = alloc(MIB, NULL);
	pinned = pin(0, MIB);
	memcpy(pinned, bytes, MIB);
	gate = gate_close(NULL);
	OK(cumoor_copy(dev, block, pinned, MIB, NULL));
	OK(cumoor_pinned_free(pinned));
	other = memset(pin(0, MIB), 0, MIB);
	gate_open(gate);
	assert_holds(block, bytes, MIB, NULL);
	ck_assert_ptr_ne(other, pinned);
	ck_assert_ptr_eq(pin(0, MIB), pinned);
}

static char *inherited;

static void write_to_inherited(void)
{
	inherited[3 * MIB] = (char)(inherited[0] + 1);
}

TEST(a_forked_child_shares_a_shared_block_and_no_other)
{
	void *other;

	skip_unless_madvise_works();
	start();
	OK(cumoor_pinned_alloc_near(dev, 4 * MIB, &other));
	OK(cumoor_pinned_free(other));
	OK(cumoor_pinned_alloc_shared(dev, 4 * MIB, (void **)&inherited));
	inherited[0] = 41;
	ck_assert_int_eq(run_in_child(write_to_inherited), 0);
	ck_assert_int_eq(inherited[3 * MIB], 42);
	assert_copies(inherited, 4 * MIB);
	OK(cumoor_pinned_free(inherited));
	OK(cumoor_pinned_alloc_near(dev, 4 * MIB, (void **)&inherited));
	ck_assert_ptr_eq(inherited, other);
	ck_assert_int_ne(run_in_child(write_to_inherited), 0);
}
