// SPDX-License-Identifier: MIT
/* Other allocators' memory, counted and bounded together with the pools'. */

#include "rig/buffers.h"
#include "rig/spy.h"

static struct cumoor_charge *charge_for(enum cumoor_charge_kind kind, uint64_t bytes)
{
	struct cumoor_charge *charge;

	OK(cumoor_charge_create(kind, 0, "theirs", bytes, &charge));
	OK(cumoor_charge_set(charge, bytes, bytes));
	return charge;
}

static struct cumoor_allowance allowance(void)
{
	struct cumoor_allowance got = { .struct_size = sizeof(got) };

	OK(cumoor_allowance_get(0, 10 * GIB, &got));
	return got;
}

TEST(the_pool_and_the_charges_share_one_limit)
{
	struct cumoor_charge *theirs, *refused;
	void *block;

	start_with_limit("64M");
	theirs = charge_for(CUMOOR_CHARGE_DEVICE, 40 * MIB);
	FAILS(-ENOMEM, "largest tags: theirs 40.0 MiB", cumoor_alloc(dev, 32 * MIB, NULL, &block));
	ck_assert_ptr_nonnull(strstr(cumoor_error(), "CUMOOR_DEVICE_LIMIT=1G makes room"));
	block = alloc(24 * MIB, NULL);
	FAILS(-ENOMEM, "CUMOOR_DEVICE_LIMIT",
	      cumoor_charge_create(CUMOOR_CHARGE_DEVICE, 0, NULL, 1, &refused));
	ck_assert_uint_eq(allowance().reserved_bytes, 64 * MIB);
	ck_assert_uint_eq(stats().used_bytes, 24 * MIB);
	ck_assert_uint_eq(stats().outside_used_bytes, 40 * MIB);
	cumoor_charge_destroy(theirs);
	alloc(32 * MIB, NULL);
	release(block, NULL);
}

static bool free_the_block(size_t size, void *data)
{
	void **block = data;
	bool freed = *block;

	OK(cumoor_free(dev, *block, NULL));
	*block = NULL;
	return freed;
}

TEST(buffers_and_the_pressure_function_make_room_for_a_charge)
{
	struct cumoor_charge *refused;
	struct cumoor_buffer *buffer;
	void *block;

	start_with_limit("64M");
	kernels_load();
	block = alloc(30 * MIB, NULL);
	write_buffer(dev, buffer = new_buffer(30 * MIB), 3, NULL);
	OK(cumoor_pressure_set(dev, free_the_block, &block));
	charge_for(CUMOOR_CHARGE_DEVICE, 20 * MIB);
	ck_assert(block && !info_of(buffer).devices);
	charge_for(CUMOOR_CHARGE_DEVICE, 40 * MIB);
	ck_assert_ptr_null(block);
	FAILS(-ENOMEM, "CUMOOR_DEVICE_LIMIT",
	      cumoor_charge_create(CUMOOR_CHARGE_DEVICE, 0, NULL, 8 * MIB, &refused));
	assert_buffer(buffer, 3);
}

TEST(the_pools_idle_memory_makes_room_for_a_charge)
{
	start_with_limit("64M");
	release(alloc(60 * MIB, NULL), NULL);
	charge_for(CUMOOR_CHARGE_DEVICE, 60 * MIB);
	ck_assert_uint_le(stats().reserved_bytes, 4 * MIB);
}

TEST(only_a_limit_that_somebody_set_refuses)
{
	start();
	OK(cumoor_limit_set(dev, 8 * MIB));
	charge_for(CUMOOR_CHARGE_DEVICE, 4096 * GIB);
	charge_for(CUMOOR_CHARGE_PINNED, 4096 * GIB);
	ck_assert_uint_eq(allowance().limit_bytes, UINT64_MAX);
	alloc(4 * MIB, NULL);
}

TEST(pinned_charges_obey_the_pinned_limit_and_managed_ones_none)
{
	struct cumoor_charge *refused;
	void *block;

	configure("CUMOOR_PINNED_LIMIT", "16M");
	start_with_limit("16M");
	charge_for(CUMOOR_CHARGE_MANAGED, GIB);
	charge_for(CUMOOR_CHARGE_PINNED, 12 * MIB);
	FAILS(-ENOMEM, "CUMOOR_PINNED_LIMIT",
	      cumoor_charge_create(CUMOOR_CHARGE_PINNED, 0, NULL, 8 * MIB, &refused));
	FAILS(-ENOMEM, "out of memory", cumoor_pinned_alloc(0, 8 * MIB, &block));
	ck_assert_uint_eq(stats().managed_bytes, GIB);
	ck_assert_uint_eq(stats().outside_reserved_bytes, 0);
	alloc(16 * MIB, NULL);
}

TEST(growth_past_the_limit_is_refused_but_holds_its_room_until_it_is_undone)
{
	struct cumoor_charge *charge;
	void *block;

	start_with_limit("64M");
	charge = charge_for(CUMOOR_CHARGE_DEVICE, 32 * MIB);
	FAILS(-ENOMEM, "asked for 64.0 MiB", cumoor_charge_set(charge, 0, 96 * MIB));
	FAILS(-ENOMEM, "out of memory", cumoor_alloc(dev, MIB, NULL, &block));
	OK(cumoor_charge_set(charge, 0, 32 * MIB));
	alloc(32 * MIB, NULL);
}

TEST(counting_opens_no_device_and_leaves_the_settings_open)
{
	spy_install();
	configure("CUMOOR_DEVICE_LIMIT", "50%");
	ck_assert_uint_eq(allowance().limit_bytes, 5 * GIB);
	ck_assert_uint_eq(spy.init.calls, 0);
	charge_for(CUMOOR_CHARGE_DEVICE, 8 * MIB);
	ck_assert_uint_eq(spy.open.calls, 0);
	FAILS(-EBUSY, "first use", cumoor_configure("CUMOOR_DEVICES", "0,0"));
	start_with_limit("24M");
	ck_assert_uint_eq(allowance().limit_bytes, 24 * MIB);
	ck_assert_uint_eq(allowance().reserved_bytes, 8 * MIB);
	FAILS(-EBUSY, "first use", cumoor_configure("CUMOOR_DEVICE_LIMIT", "1G"));
}

TEST(charges_are_no_leaks_of_the_programs)
{
	start();
	charge_for(CUMOOR_CHARGE_DEVICE, MIB);
	OK(cumoor_leaks_report(dev));
}

TEST(mistakes_are_named)
{
	struct cumoor_charge *charge;

	FAILS(-EINVAL, "NULL", cumoor_charge_create(CUMOOR_CHARGE_DEVICE, 0, NULL, 1, NULL));
	FAILS(-EINVAL, "kind", cumoor_charge_create(7, 0, NULL, 1, &charge));
	FAILS(-ENODEV, "card 99", cumoor_charge_create(CUMOOR_CHARGE_DEVICE, 99, NULL, 1, &charge));
	FAILS(-EINVAL, "larger",
	      cumoor_charge_set(charge_for(CUMOOR_CHARGE_DEVICE, 1), 0, UINT64_MAX));
	cumoor_charge_destroy(NULL);
}
