// SPDX-License-Identifier: MIT
/*
 * The process suspends itself through its control channel, from the test's own thread, which makes
 * no call through the layer meanwhile. tests/python/test_suspending.py has the tool and the
 * signals.
 */

#include <limits.h>
#include <signal.h>
#include <sys/wait.h>

#include "preload/support/counts.h"
#include "preload/support/processes.h"
#include "rig/heap.h"

#define SIZE (4 * MIB)
#define WORDS ((size_t)2 * 3 * 4 * 5 * 6 * 7)
#define BRIEF_NS 150000000ULL
#define THREADS 4

static CUcontext primary;
static struct standin *card;

static CUdeviceptr begin_with_block(void)
{
	CUdeviceptr ptr;

	card = need_standin("only the stand-in has the kernel, and shows what is on the card");
	primary = begin(LAYER_POOL);
	ptr = allocate(SIZE);
	CU(cuMemsetD8_v2(ptr, 1, SIZE));
	return ptr;
}

static void suspend(void)
{
	OK(suspend_self(PATIENCE_NS));
	ck_assert_uint_lt(card->used_bytes[0], 3 * STANDIN_CONTEXT_BYTES);
	ck_assert_uint_eq(card->used_bytes[0] % STANDIN_CONTEXT_BYTES, 0);
}

static void resume(void)
{
	OK(resume_self());
}

/* No two dimensions are alike, so each argument must arrive in its place. */
static CUresult launch(__typeof__(&cuLaunchKernel) how, CUdeviceptr ptr, uint64_t value, CUstream s)
{
	return how(STANDIN_KERNEL, 2, 3, 4, 5, 6, 7, 0, s, (void *[]){ &ptr, &value }, NULL);
}

static void assert_mixed(CUdeviceptr ptr, uint64_t expected)
{
	uint64_t words[WORDS];

	CU(cuCtxSynchronize());
	CU(cuMemcpyDtoH_v2(words, ptr, sizeof(words)));
	for (size_t i = 0; i < WORDS; i++)
		ck_assert_uint_eq(words[i], expected);
}

#define ONES 0x0101010101010101ULL

struct caller {
	pthread_t thread;
	__typeof__(&cuLaunchKernel) how;
	CUdeviceptr ptr;
	atomic_bool calling, returned;
};

static void *call_once(void *data)
{
	struct caller *caller = data;

	CU(cuCtxSetCurrent(primary));
	caller->calling = true;
	CU(launch(caller->how, caller->ptr, 7, NULL));
	caller->returned = true;
	return NULL;
}

/* Linked; and by dlsym() and cuGetProcAddress(), also in a version that the layer does not know. */
TEST_LOOP(a_launch_waits_for_the_resume_however_it_was_found, 5)
{
	struct caller caller = { .how = cuLaunchKernel };
	bool later = _i > 2;

	if (later)
		setenv(STANDIN_LATER, "1", 1);
	caller.ptr = begin_with_block();
	if (_i % 2)
		caller.how = dlsym(dlopen("libcuda.so.1", RTLD_NOW),
				   later ? "cuLaunchKernel_v9" : "cuLaunchKernel");
	else if (_i)
		CU(cuGetProcAddress_v2("cuLaunchKernel", (void **)&caller.how,
				       later ? STANDIN_LATER_VERSION : 4000, 0, NULL));
	suspend();
	OK(pthread_create(&caller.thread, NULL, call_once, &caller));
	while (!caller.calling)
		usleep(100);
	suspend();
	ck_assert(!caller.returned);
	resume();
	resume();
	OK(pthread_join(caller.thread, NULL));
	assert_mixed(caller.ptr, standin_mix(ONES, 7));
}

#ifndef __SANITIZE_THREAD__ /* which puts off a handler until the wait is over */
static struct caller in_handler = { .how = cuLaunchKernel };

static void call_from_handler(int signal)
{
	call_once(&in_handler);
}

/* As when a handler calls exit(), and a destructor then uses the card. */
TEST(a_handler_that_interrupts_the_wait_is_held_back_too)
{
	struct caller caller = { .ptr = begin_with_block(), .how = cuLaunchKernel };

	in_handler.ptr = caller.ptr;
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = call_from_handler }, NULL));
	suspend();
	OK(pthread_create(&caller.thread, NULL, call_once, &caller));
	while (!caller.calling)
		usleep(100);
	usleep(100000);
	OK(pthread_kill(caller.thread, SIGUSR1));
	while (!in_handler.calling)
		usleep(100);
	suspend();
	ck_assert(!in_handler.returned);
	resume();
	OK(pthread_join(caller.thread, NULL));
	assert_mixed(caller.ptr, standin_mix(standin_mix(ONES, 7), 7));
}
#endif

/* In the primary context, and in one of the program's own, whose kernels reach the pool too. */
TEST_LOOP(queued_work_finishes_first, 2)
{
	CUdeviceptr ptr = begin_with_block();
	struct stall *held;
	CUcontext own;
	CUstream s;

	CU(cuCtxSynchronize());
	if (_i)
		CU(cuCtxCreate_v2(&own, 0, 0));
	s = create_stream(CU_STREAM_NON_BLOCKING);
	held = stall_briefly(s);
	CU(launch(cuLaunchKernel, ptr, 7, s));
	suspend();
	ck_assert(stall_is_over(held));
	resume();
	assert_mixed(ptr, standin_mix(ONES, 7));
	if (_i)
		CU(cuCtxDestroy_v2(own));
	suspend();
	resume();
	ck_assert_uint_eq(card->stale_uses, 0);
}

TEST(work_that_does_not_end_is_given_up_on)
{
	CUdeviceptr ptr = begin_with_block();
	struct stall *held = stall(NULL);

	FAILS(-ETIMEDOUT, "a peer that has stopped", suspend_self(BRIEF_NS));
	CU(launch(cuLaunchKernel, ptr, 7, NULL));
	stall_end(held);
	suspend();
	resume();
	assert_mixed(ptr, standin_mix(ONES, 7));
}

static pthread_mutex_t interpreter = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool ending;

static void run_python(void *unused)
{
	pthread_mutex_lock(&interpreter);
	pthread_mutex_unlock(&interpreter);
}

/* The first time, it waits with the lock until the test has begun to suspend. */
static void *launch_with_lock(void *data)
{
	struct caller *caller = data;

	CU(cuCtxSetCurrent(primary));
	pthread_mutex_lock(&interpreter);
	CU(cuLaunchHostFunc(NULL, run_python, NULL));
	caller->calling = true;
	usleep(20000);
	CU(launch(cuLaunchKernel, caller->ptr, 7, NULL));
	pthread_mutex_unlock(&interpreter);
	return NULL;
}

/* So it is with Python's GIL, and with a kernel that waits for a later launch. */
TEST(a_callback_may_need_a_lock_that_a_thread_at_the_gate_holds)
{
	struct caller caller = { .ptr = begin_with_block() };

	OK(pthread_create(&caller.thread, NULL, launch_with_lock, &caller));
	while (!caller.calling)
		usleep(100);
	suspend();
	resume();
	OK(pthread_join(caller.thread, NULL));
	assert_mixed(caller.ptr, standin_mix(ONES, 7));
}

static atomic_uint regions_seen;

static void ask_about_region(const struct cumoor_region *region, void *unused)
{
	CUdeviceptr address;

	cuPointerGetAttribute(&address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
			      (CUdeviceptr)region->ptr);
	regions_seen++;
}

static void *pin_memory(void *unused)
{
	void *ptr;

	OK(cumoor_pinned_alloc(-1, 64 * MIB, &ptr));
	OK(cumoor_pinned_free(ptr));
	return NULL;
}

/* It has its pool locked, and nothing could open the gate without that lock. */
TEST(a_hook_that_calls_the_driver_is_not_held_back)
{
	CUdeviceptr ptr = begin_with_block();

	OK(cumoor_hook_add(NULL, ask_about_region, NULL));
	suspend();
	regions_seen = 0;
	run_in_thread(pin_memory, NULL);
	ck_assert(regions_seen);
	resume();
	assert_mixed(ptr, ONES);
}

static atomic_bool loading;
static atomic_uint load_lasts_ms = UINT_MAX;

static bool dawdle(uint64_t done, uint64_t total, void *unused)
{
	loading = true;
	for (; load_lasts_ms; load_lasts_ms--)
		usleep(1000);
	return true;
}

static void *load_slowly(void *part)
{
	OK(cumoor_device_get(0, &dev));
	OK(cumoor_load(dev, part, 1, dawdle, NULL, NULL));
	return NULL;
}

TEST(a_load_has_as_long_to_end_as_queued_work_has)
{
	struct cumoor_part part = { 0 };
	struct cumoor_model *model;
	pthread_t loader;

	begin_with_block();
	write_safetensors("m.safetensors", "{'a':{'dtype':'U8','shape':[2],'data_offsets':[0,2]}}",
			  "\7\7", 2);
	OK(cumoor_model_open("m.safetensors", &model));
	part.tensor = cumoor_model_tensor(model, 0);
	OK(pthread_create(&loader, NULL, load_slowly, &part));
	while (!loading)
		usleep(100);
	FAILS(-ETIMEDOUT, "gave up after 0.1 s", suspend_self(100000000));
	load_lasts_ms = 700;
	suspend();
	resume();
	OK(pthread_join(loader, NULL));
	assert_filled((CUdeviceptr)part.ptr, 7, 2);
	cumoor_model_close(model);
}

TEST(a_capture_is_left_whole_and_its_graph_runs_afterwards)
{
	CUdeviceptr ptr = begin_with_block();
	CUstream s = create_stream(CU_STREAM_DEFAULT);
	CUgraphExec graph;

	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
	FAILS(-ETIMEDOUT, "capturing", suspend_self(BRIEF_NS));
	CU(launch(cuLaunchKernel, ptr, 7, s));
	graph = instantiate(s);
	suspend();
	resume();
	CU(cuGraphLaunch(graph, s));
	assert_mixed(ptr, standin_mix(ONES, 7));
}

TEST(a_failed_context_is_refused)
{
	begin_with_block();
	CU(cuCtxSynchronize());
	card->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
	FAILS(-EIO, "CUDA error 700", suspend_self(PATIENCE_NS));
	GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuCtxSynchronize());
	card->fault = 0;
}

TEST(a_child_that_is_forked_meanwhile_is_not_held_back)
{
	int status;

	begin_with_block();
	suspend();
	if (!fork())
		_exit(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL) == CUDA_SUCCESS);
	ck_assert_int_gt(wait(&status), 0);
	ck_assert_int_eq(status, 0);
	resume();
}

struct worker {
	pthread_t thread;
	unsigned int seed;
	CUstream stream;
	CUdeviceptr ptr;
	uint64_t expected;
	atomic_uint steps;
};

static void move_to_new_block(struct worker *worker, bool ordered)
{
	CUdeviceptr old = worker->ptr;
	size_t size = WORDS * sizeof(uint64_t) + rand_r(&worker->seed) % SIZE;

	if (ordered)
		CU(cuMemAllocAsync(&worker->ptr, size, worker->stream));
	else
		worker->ptr = allocate(size);
	CU(cuMemcpyAsync(worker->ptr, old, WORDS * sizeof(uint64_t), worker->stream));
	if (ordered || rand_r(&worker->seed) % 2) {
		CU(cuMemFreeAsync(old, worker->stream));
		return;
	}
	CU(cuStreamSynchronize(worker->stream));
	CU(cuMemFree_v2(old));
}

static void copy_through_pinned(struct worker *worker)
{
	size_t size = WORDS * sizeof(uint64_t);
	void *pinned;

	CU(cuMemHostAlloc(&pinned, size, 0));
	CU(cuMemcpyDtoHAsync_v2(pinned, worker->ptr, size, worker->stream));
	CU(cuMemsetD8Async(worker->ptr, 0, size, worker->stream));
	CU(cuMemcpyHtoDAsync_v2(worker->ptr, pinned, size, worker->stream));
	CU(cuMemFreeHost(pinned));
}

/* A capture would have the driver serve allocations, and be ruined by frees that wait. */
static pthread_rwlock_t capturing = PTHREAD_RWLOCK_INITIALIZER;

static void mix_by_graph(struct worker *worker, uint64_t value)
{
	CUgraphExec graph;

	pthread_rwlock_wrlock(&capturing);
	CU(cuStreamBeginCapture_v2(worker->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
	CU(launch(cuLaunchKernel, worker->ptr, value, worker->stream));
	graph = instantiate(worker->stream);
	pthread_rwlock_unlock(&capturing);
	CU(cuGraphLaunch(graph, worker->stream));
	CU(cuGraphExecDestroy(graph));
}

static void take_step(struct worker *worker)
{
	uint64_t value = rand_r(&worker->seed), words[WORDS];

	switch (value % 8) {
	case 0:
	case 1:
		pthread_rwlock_rdlock(&capturing);
		move_to_new_block(worker, value % 8);
		pthread_rwlock_unlock(&capturing);
		return;
	case 2:
		CU(cuMemcpyDtoHAsync_v2(words, worker->ptr, sizeof(words), worker->stream));
		if (words[0] != worker->expected || words[WORDS - 1] != worker->expected)
			ck_abort_msg("the bytes are wrong after step %u", worker->steps);
		return;
	case 3:
		pthread_rwlock_rdlock(&capturing);
		copy_through_pinned(worker);
		pthread_rwlock_unlock(&capturing);
		return;
	case 4:
		mix_by_graph(worker, value);
		break;
	default:
		CU(launch(cuLaunchKernel, worker->ptr, value, worker->stream));
	}
	worker->expected = standin_mix(worker->expected, value);
}

static void *work(void *data)
{
	struct worker *worker = data;

	CU(cuCtxSetCurrent(primary));
	for (; !ending; worker->steps++)
		take_step(worker);
	return NULL;
}

TEST_LOOP(threads_that_are_suspended_at_random_get_the_same_bytes, 2)
{
	struct worker workers[THREADS] = { 0 };
	unsigned int seed = configure_seed(_i);
	time_t end = time(NULL) + soak_seconds();
	uint64_t trimmed;

	begin_with_block();
	for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
		worker->seed = rand_r(&seed);
		worker->stream = create_stream(CU_STREAM_NON_BLOCKING);
		worker->ptr = allocate(SIZE);
		worker->expected = ONES;
		CU(cuMemsetD8Async(worker->ptr, 1, SIZE, worker->stream));
	}
	for (int i = 0; i < THREADS; i++)
		OK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (int round = 0; round < affordable(25) || time(NULL) < end; round++) {
		const struct worker *watched = &workers[rand_r(&seed) % THREADS];

		for (unsigned int until = watched->steps + 1 + rand_r(&seed) % 20;
		     watched->steps < until;)
			usleep(100);
		suspend();
		if (round % 4 == 3)
			OK(cumoor_process_trim(getpid(), &trimmed));
		resume();
		if (round % 4 == 1)
			OK(cumoor_process_trim(getpid(), &trimmed));
	}
	ending = true;
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(workers[i].thread, NULL));
	for (int i = 0; i < THREADS; i++)
		assert_mixed(workers[i].ptr, workers[i].expected);
}
