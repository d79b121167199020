// SPDX-License-Identifier: MIT
/* Memory that is registered with a network card through no CUDA call. */

#include "preload/programs/verbs.h"
#include "preload/support/counts.h"
#include "preload/support/processes.h"

#define SIZE (4 * MIB)

static __typeof__(&provider_register) provider;
static CUdeviceptr block;
static char host[SIZE];

static void load_provider(int scope)
{
	provider = dlsym(dlopen(built("libprovider.so"), RTLD_LAZY | scope), "provider_register");
	ck_assert_ptr_nonnull(provider);
}

static void begin_with_block(void)
{
	load_provider(RTLD_LOCAL);
	begin(LAYER_POOL);
	block = allocate(SIZE);
}

TEST_LOOP(a_registered_block_is_not_suspended, CHANGE_ACCESS)
{
	begin_with_block();
	OK(provider(_i, block, SIZE));
	FAILS(-EBUSY, "network card", suspend_self(PATIENCE_NS));
}

TEST(other_registrations_forbid_nothing)
{
	begin_with_block();
	OK(provider(CHANGE_ACCESS, block, SIZE));
	OK(provider(REGISTER_DESCRIPTOR, block, SIZE));
	OK(provider(REGISTER, (uintptr_t)host, SIZE));
	OK(provider(REGISTER, (uintptr_t)host, 0));
	OK(provider(REGISTER_BY_DEVX, block + SIZE, 0));
	OK(provider(REGISTER, 0, SIZE_MAX)); /* all of the process, on demand */
	OK(suspend_self(PATIENCE_NS));
	OK(provider(REGISTER, (uintptr_t)host, KIB));
	OK(resume_self());
}

TEST_LOOP(a_program_with_no_cuda_registers_as_ever, 2)
{
	load_provider(_i ? RTLD_GLOBAL : RTLD_LOCAL);
	for (int i = 0; i < 2 * REGISTRATIONS; i++)
		OK(provider(i % REGISTRATIONS, (uintptr_t)host, SIZE));
}

TEST(a_provider_reaches_its_own_libibverbs)
{
	ck_assert_ptr_nonnull(dlopen(built("libverbs-other.so"), RTLD_LAZY | RTLD_GLOBAL));
	load_provider(RTLD_LOCAL);
	OK(provider(REGISTER, (uintptr_t)host, SIZE));
}

/* A caller may round a range out to whole pages, of any size that a host has. */
TEST_LOOP(a_small_block_is_found_in_the_page_around_it, 2)
{
	size_t page = _i ? 64 * KIB : 4 * KIB, kept = 3;
	CUdeviceptr blocks[8];

	load_provider(RTLD_LOCAL);
	begin(LAYER_POOL);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		blocks[i] = allocate(256);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		if (i != kept)
			CU(cuMemFree_v2(blocks[i]));
	OK(provider(REGISTER, blocks[kept] / page * page, page));
	FAILS(-EBUSY, "network card", suspend_self(PATIENCE_NS));
}

static atomic_bool registered;

static void *register_block(void *unused)
{
	OK(provider(REGISTER, block, SIZE));
	registered = true;
	return NULL;
}

TEST(a_suspended_block_is_registered_once_it_is_back)
{
	pthread_t thread;

	begin_with_block();
	OK(suspend_self(PATIENCE_NS));
	OK(pthread_create(&thread, NULL, register_block, NULL));
	usleep(100000);
	ck_assert(!registered);
	OK(resume_self());
	OK(pthread_join(thread, NULL));
	FAILS(-EBUSY, "network card", suspend_self(PATIENCE_NS));
}

static void register_region(const struct cumoor_region *region, void *count)
{
	OK(provider(REGISTER, (uintptr_t)region->ptr, region->size));
	++*(atomic_int *)count;
}

TEST(pages_that_a_hook_registers_may_still_leave)
{
	static atomic_int count;

	begin_with_block();
	start();
	OK(cumoor_hook_add(dev, register_region, &count));
	allocate(16 * SIZE);
	ck_assert_int_gt(count, 0);
	OK(suspend_self(PATIENCE_NS));
	OK(resume_self());
}

static void *query_and_register(void *unused)
{
	unsigned long long id;

	CU(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
	return register_block(NULL);
}

/* As a hook does that takes the lock of a cache, which another thread holds while it registers. */
static void wait_for_registration(const struct cumoor_region *region, void *unused)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, query_and_register, NULL));
	OK(pthread_join(thread, NULL));
}

TEST_LOOP(a_hook_may_wait_for_a_thread_that_registers, 2)
{
	setenv("CUMOOR_POOL", _i ? "plain" : "paged", 1);
	load_provider(RTLD_LOCAL);
	begin(LAYER_ON);
	start();
	block = (CUdeviceptr)alloc(SIZE, NULL);
	OK(cumoor_hook_add(dev, wait_for_registration, NULL));
	ck_assert(registered);
	OK(cumoor_hook_remove(dev, wait_for_registration, NULL));
	FAILS(_i ? -ENOTSUP : -EBUSY, _i ? "plain" : "network card", suspend_self(PATIENCE_NS));
}
