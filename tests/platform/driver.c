// SPDX-License-Identifier: MIT
/* Rules of the driver that are easy to break unnoticed. */

#include <dlfcn.h>

#include "rig/files.h"
#include "rig/kernel.h"
#include "standin/standin.h"

#define SIZE (4 * KIB)

/* It has the driver's soname, so once it is loaded the library finds that one. */
static struct standin *use_standin(void)
{
	char program[4096] = "", path[sizeof(program) + 32];
	void *library;

	ck_assert_int_gt(readlink("/proc/self/exe", program, sizeof(program) - 1), 0);
	*strrchr(program, '/') = '\0';
	snprintf(path, sizeof(path), "%s/standin/libcuda.so.1", program);
	library = on_cuda() ? NULL : dlopen(path, RTLD_NOW);
	if (!library)
		skip("the stand-in driver needs CUDA's headers, and a run on the host platform");
	setenv("CUMOOR_PLATFORM", "cuda", 1);
	return dlsym(library, "standin");
}

static struct cumoor_device *start_both(void)
{
	struct cumoor_device *second;

	start();
	OK(cumoor_device_get(1, &second));
	return second;
}

TEST(a_driver_function_is_found_without_a_first_use)
{
	int (*get_version)(int *version), version;
	void *missing;

	use_standin();
	OK(cumoor_driver_function("cuDriverGetVersion", (void **)&get_version));
	ck_assert(!get_version(&version) && version == STANDIN_VERSION);
	FAILS(-ENOENT, "has no cuNothing", cumoor_driver_function("cuNothing", &missing));
	FAILS(-EINVAL, "NULL", cumoor_driver_function(NULL, &missing));
	OK(cumoor_configure("CUMOOR_POOL", "plain"));
}

TEST_LOOP(a_copy_between_cards_needs_no_peer_access, STANDIN_CARDS)
{
	const unsigned char *bytes = random_bytes(SIZE, 1);
	void *blocks[STANDIN_CARDS];

	use_standin();
	OK(cumoor_alloc(start_both(), SIZE, NULL, &blocks[1]));
	blocks[0] = alloc(SIZE, NULL);
	OK(cumoor_copy(dev, blocks[_i], bytes, SIZE, NULL));
	OK(cumoor_copy(dev, blocks[!_i], blocks[_i], SIZE, NULL));
	assert_holds(blocks[!_i], bytes, SIZE, NULL);
}

static int enable_peer_as_another_library(void *unused)
{
	int (*retain)(void **context, int card) = driver_function("cuDevicePrimaryCtxRetain");
	int (*enable)(void *context, unsigned int flags) = driver_function("cuCtxEnablePeerAccess");
	void *context;

	return retain(&context, 1) ?: enable(context, 0);
}

TEST(a_copy_between_peers_can_be_captured)
{
	const unsigned char *bytes = random_bytes(SIZE, 1);
	struct cumoor_device *second;
	void *here, *there, *graph;
	cumoor_stream s;

	use_standin();
	second = start_both();
	s = new_stream(false);
	here = alloc(SIZE, s);
	OK(cumoor_alloc(second, SIZE, NULL, &there));
	OK(cumoor_copy(dev, there, bytes, SIZE, s));
	OK(PLATFORM(within, enable_peer_as_another_library, NULL));
	OK(cumoor_peer_enable(second, dev));
	OK(PLATFORM(graph_begin, s));
	OK(cumoor_copy(dev, here, there, SIZE, s));
	OK(PLATFORM(graph_end, s, &graph));
	OK(PLATFORM(graph_launch, graph, s));
	assert_holds(here, bytes, SIZE, s);
}

TEST(a_card_with_too_many_peers_cannot_have_another)
{
	struct cumoor_device *second;

	use_standin()->too_many_peers = true;
	second = start_both();
	FAILS(-ENOTSUP, "peer_enable", cumoor_peer_enable(second, dev));
}

TEST(pinning_opens_only_the_ranks_card)
{
	const struct standin *standin = use_standin();
	void *ptr;

	setenv("CUMOOR_DEVICE", "1", 1);
	OK(cumoor_pinned_alloc(-1, MIB, &ptr));
	ck_assert_uint_eq(standin->used_bytes[0], 0);
	ck_assert_uint_eq(standin->used_bytes[1], STANDIN_CONTEXT_BYTES);
}

/* The driver calls these pages host memory, but the CPU cannot touch them. */
TEST(overflow_pages_are_device_memory_to_a_transfer)
{
	const size_t size = 12 * MIB;
	const unsigned char *bytes = random_bytes(size, 1);
	int fd = open_data(bytes, size);
	char *across, *beyond;

	capture_log();
	configure("CUMOOR_OVERFLOW", "64M");
	start_with_limit("8M");
	across = alloc(size, NULL);
	beyond = alloc(size, NULL);
	ck_assert_uint_ge(stats().overflow_bytes, 16 * MIB);
	OK(cumoor_read(dev, across, size, fd, 0, NULL));
	assert_holds(across, bytes, size, NULL);
	OK(cumoor_copy(dev, beyond, bytes, size, NULL));
	OK(cumoor_write(dev, beyond, size, fd, 0, NULL));
	assert_file_is(fd, bytes, size);
	ck_assert_uint_eq(stats().traffic[CUMOOR_DEVICE_TO_FILE].bytes, size);
}

TEST(a_node_without_memory_takes_pinned_memory_from_the_nearest)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };
	void *ptr;

	use_host();
	fake_machine();
	capture_log();
	write_text("root/sys/devices/system/node/node2/distance", "32 12 10\n");
	OK(cumoor_pinned_alloc(2, 256, &ptr));
	OK(cumoor_block_find(ptr, &block));
	ck_assert_int_eq(block.node, 1);
}
