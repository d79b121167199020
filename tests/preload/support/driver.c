// SPDX-License-Identifier: MIT
#include "preload/support/driver.h"

#include <gnu/lib-names.h>

#define BRIEF_MS 30
#define PATIENCE_MS 20000
#define MAX_STALLS 64

struct stall {
	int ms;
	atomic_bool ended, over;
};

void expect_result(CUresult result, CUresult expected, const char *call, const char *file, int line)
{
	if (result != expected)
		ck_abort_msg("%s:%d: %s gave %d, not %d", file, line, call, result, expected);
}

/* Asked for by its handle, the C library gives its own dlsym() and not the layer's. */
void *unhooked(const char *symbol)
{
	__typeof__(&dlsym) look_up = dlsym(dlopen(LIBDL_SO, RTLD_NOW), "dlsym");

	return look_up(dlopen("libcuda.so.1", RTLD_NOW), symbol);
}

void *nvml_function(const char *symbol)
{
	void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
	int (*init)(void) = nvml ? dlsym(nvml, "nvmlInit_v2") : NULL;

	if (!init || init())
		skip("this machine has no NVML");
	return dlsym(nvml, symbol);
}

struct standin *find_standin(void)
{
	return dlsym(RTLD_DEFAULT, "standin");
}

struct standin *need_standin(const char *why)
{
	if (!find_standin())
		skip(why);
	return find_standin();
}

void choose_mode(enum mode mode)
{
	static const char *const names[] = { "on", "pool", "off" };

	setenv("CUMOOR_LAYER", names[mode], 1);
}

CUcontext enter_primary(CUdevice card)
{
	CUcontext ctx;

	CU(cuDevicePrimaryCtxRetain(&ctx, card));
	CU(cuCtxSetCurrent(ctx));
	return ctx;
}

CUcontext begin(enum mode mode)
{
	choose_mode(mode);
	CU(cuInit(0));
	return enter_primary(0);
}

CUdeviceptr allocate(size_t size)
{
	CUdeviceptr ptr;

	CU(cuMemAlloc_v2(&ptr, size));
	return ptr;
}

CUstream create_stream(unsigned int flags)
{
	CUstream s;

	CU(cuStreamCreate(&s, flags));
	return s;
}

void assert_filled_here(const void *ptr, unsigned char value, size_t size)
{
	const unsigned char *bytes = ptr;

	ck_assert_msg(*bytes == value && !memcmp(bytes, bytes + 1, size - 1),
		      "the bytes are not all %d: they go from %d to %d", value, *bytes,
		      bytes[size - 1]);
}

void assert_filled(CUdeviceptr ptr, unsigned char value, size_t size)
{
	void *bytes = malloc(size);

	CU(DRIVER(cuMemcpyDtoH_v2)(bytes, ptr, size));
	assert_filled_here(bytes, value, size);
	free(bytes);
}

CUgraphExec instantiate(CUstream s)
{
	CUgraphExec exec;
	CUgraph graph;

	CU(cuStreamEndCapture(s, &graph));
	CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
	CU(cuGraphDestroy(graph));
	return exec;
}

static void hold_up(void *data)
{
	struct stall *held = data;

	for (int ms = 0; ms < held->ms && !held->ended; ms++)
		usleep(1000);
	held->over = true;
}

static struct stall *stall_for(CUstream s, int ms)
{
	static struct stall stalls[MAX_STALLS];
	static atomic_int count;
	int index = count++;

	ck_assert_int_lt(index, MAX_STALLS);
	stalls[index].ms = ms;
	CU(cuLaunchHostFunc(s, hold_up, &stalls[index]));
	return &stalls[index];
}

struct stall *stall_briefly(CUstream s)
{
	return stall_for(s, BRIEF_MS);
}

struct stall *stall(CUstream s)
{
	return stall_for(s, PATIENCE_MS);
}

void stall_end(struct stall *held)
{
	ck_assert_msg(!held->over, "a call has waited for a stream that it should not");
	held->ended = true;
}

bool stall_is_over(const struct stall *held)
{
	return held->over;
}
