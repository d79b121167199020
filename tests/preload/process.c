// SPDX-License-Identifier: MIT
/* The process as a whole: its settings, how others see it, and forks and kills. */

#include <jansson.h>
#include <sys/wait.h>

#include "preload/support/counts.h"
#include "preload/support/kinds.h"
#include "preload/support/processes.h"
#include "rig/heap.h"

#define SIZE (4 * MIB)

TEST(cumoor_can_be_configured_after_the_program_has_allocated)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };
	CUdeviceptr ptr;

	capture_errors();
	begin(LAYER_ON);
	allocate(SIZE);
	configure("CUMOOR_POOL", "plain");
	start_with_limit("64M");
	OK(cumoor_block_find(alloc(SIZE, NULL), &block));
	ck_assert_ptr_nonnull(block.region);
	ck_assert_uint_eq(used_on(0), 2 * SIZE);
	GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2(&ptr, 64 * MIB));
}

TEST_MODES(cumoor_may_be_the_one_to_start_the_driver)
{
	choose_mode(_i);
	start();
	enter_primary(0);
	ck_assert(is_pool_block(allocate(SIZE)) == (_i == LAYER_POOL));
	ck_assert_uint_eq(used_on(0), SIZE);
}

TEST_MODES(a_trace_has_each_allocation_once)
{
	const char *trace;

	enter_scratch();
	setenv("CUMOOR_TRACE", "trace", 1);
	begin(_i);
	for (int i = 0; i < KINDS; i++)
		if (!kinds[i].pinned && !kinds[i].rounded)
			CU(kinds[i].put(get_memory(&kinds[i], SIZE)));
	start();
	release(alloc(SIZE, NULL), NULL);
	trace = read_text("trace");
	ck_assert_int_eq(count_occurrences(trace, " 4194304 "), 9);
	ck_assert_int_eq(count_occurrences(trace, "\na "), 9);
	ck_assert_int_eq(count_occurrences(trace, "\nf "), 9);
	ck_assert_int_eq(count_occurrences(trace, " tag=cuMemCreate "), 1);
}

static enum mode holders_mode;

static void hold_memory(int link)
{
	void *pinned;

	begin(holders_mode);
	allocate(SIZE);
	CU(cuMemHostAlloc(&pinned, SIZE, 0));
	start();
	alloc(SIZE, NULL);
	pass_turn(link);
	await_turn(link);
}

/* Whether `cumoor ps` lists the process, and with how much. */
static bool is_listed(const char *tool, pid_t pid, json_int_t *used, json_int_t *pinned)
{
	json_t *all = json_loads(RUN(tool, "ps", "--json"), 0, NULL), *process;
	bool found = false;
	size_t i;

	ck_assert_ptr_nonnull(all);
	json_array_foreach(json_object_get(all, "processes"), i, process) {
		if (json_integer_value(json_object_get(process, "pid")) != pid)
			continue;
		OK(json_unpack(process, "{sIsI}", "used_bytes", used, "pinned_bytes", pinned));
		found = true;
	}
	json_decref(all);
	return found;
}

TEST_MODES(ps_shows_a_process_until_it_is_killed)
{
	const char *tool = built("../../tools/cumoor");
	json_int_t used = 0, pinned = 0;
	struct peer peer;

	if (access(tool, X_OK))
		skip("the tool is not built");
	holders_mode = _i;
	peer = peer_start(hold_memory);
	await_turn(peer.link);
	for (int tries = 0; tries < 500 && (used != 2 * SIZE || !pinned); tries++) {
		usleep(20000);
		is_listed(tool, peer.pid, &used, &pinned);
	}
	ck_assert_int_eq(used, 2 * SIZE);
	ck_assert_int_eq(pinned, SIZE);
	peer_kill(peer);
	ck_assert(!is_listed(tool, peer.pid, &used, &pinned));
}

static atomic_bool enough;

static void *churn(void *ctx)
{
	CU(cuCtxSetCurrent(ctx));
	while (!enough)
		for (int i = 0; i < KINDS; i++)
			if (!kinds[i].rounded)
				CU(kinds[i].put(get_memory(&kinds[i], GRANULE)));
	return NULL;
}

/* The driver does not survive a fork. The layer must say so too, and not wait for a lost thread. */
TEST_MODES(a_child_gets_the_drivers_errors_and_changes_no_count)
{
	CUcontext ctx = begin(_i);
	CUdeviceptr ptr = allocate(SIZE), another;
	pthread_t thread;
	int status;

	OK(pthread_create(&thread, NULL, churn, ctx));
	for (int i = 0; i < affordable(12); i++) {
		if (!fork())
			_exit(cuMemAlloc_v2(&another, SIZE) != CUDA_ERROR_NOT_INITIALIZED ||
			      cuMemFree_v2(ptr) != CUDA_ERROR_NOT_INITIALIZED ||
			      cuDevicePrimaryCtxReset_v2(0) != CUDA_ERROR_NOT_INITIALIZED);
		ck_assert_int_gt(wait(&status), 0);
		ck_assert_int_eq(status, 0);
	}
	enough = true;
	OK(pthread_join(thread, NULL));
	ck_assert_uint_eq(used_on(0), SIZE);
	CU(cuMemFree_v2(ptr));
	assert_nothing_held();
}

static void count_in_child(int link)
{
	begin(holders_mode);
	allocate(SIZE);
	ck_assert_uint_eq(used_on(0), SIZE);
}

/* PyTorch asks NVML first, so that it can still fork its workers. */
TEST_MODES(a_child_that_is_forked_after_a_query_of_nvml_is_counted)
{
	struct nvml_device *device;
	struct nvml_memory memory;

	holders_mode = _i;
	choose_mode(_i);
	setenv("CUMOOR_DEVICE_LIMIT", "64M", 1);
	OK(NVML(nvmlDeviceGetHandleByIndex_v2, 0, &device));
	OK(NVML(nvmlDeviceGetMemoryInfo, device, &memory));
	peer_finish(peer_start(count_in_child));
}
