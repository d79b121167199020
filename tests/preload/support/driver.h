/* SPDX-License-Identifier: MIT */
/*
 * The layer's tests are ordinary programs on the Driver API, which read cumoor's counts afterwards.
 * They run on the stand-in or on a GPU, whichever the loader finds.
 */
#ifndef CUMOOR_PRELOAD_SUPPORT_DRIVER_H
#define CUMOOR_PRELOAD_SUPPORT_DRIVER_H

#include "rig/files.h"
#include "standin/api.h"
#include "standin/nvml/nvml.h"
#include "standin/standin.h"

enum mode {
	LAYER_ON,
	LAYER_POOL,
	LAYER_OFF,
};

/* A test that runs in both of the layer's modes, and gets the mode in _i. */
#define MODES 2
#define TEST_MODES(name) TEST_LOOP(name, MODES)

#define GIVES(expected, call) expect_result(call, expected, #call, __FILE__, __LINE__)
#define CU(call) GIVES(CUDA_SUCCESS, call)

void expect_result(CUresult result, CUresult expected, const char *call, const char *file,
		   int line);

/* The driver's own function, which the layer does not see being called. */
#define DRIVER(symbol) ((__typeof__(&(symbol)))unhooked(#symbol))
void *unhooked(const char *symbol);

/* A call that the driver refuses must fail in the same way through the layer. */
#define FAILS_AS_IN_DRIVER(symbol, ...)                             \
	do {                                                        \
		CUresult refusal = DRIVER(symbol)(__VA_ARGS__);     \
		ck_assert_msg(refusal, "the driver has served it"); \
		GIVES(refusal, symbol(__VA_ARGS__));                \
	} while (0)

/* Call NVML as its users do, through dlsym(). This starts it, or skips the test if there is none.
 */
#define NVML(function, ...) ((__typeof__(&(function)))nvml_function(#function))(__VA_ARGS__)
void *nvml_function(const char *symbol);

/* NULL on a GPU. */
struct standin *find_standin(void);

/* Skip the test on a GPU. */
struct standin *need_standin(const char *why);

/* Start the driver, and make the first card's primary context current. */
CUcontext begin(enum mode mode);
void choose_mode(enum mode mode);
CUcontext enter_primary(CUdevice card);

CUdeviceptr allocate(size_t size);
CUstream create_stream(unsigned int flags);

/* The memory must hold @value throughout, now that its work is done. */
void assert_filled(CUdeviceptr ptr, unsigned char value, size_t size);
void assert_filled_here(const void *ptr, unsigned char value, size_t size);

/* End the capture of @s, which must be whole. */
CUgraphExec instantiate(CUstream s);

/*
 * Stand for a long kernel on @s. A brief stall ends by itself, and is for calls that must wait for
 * it. The other lasts until it is ended, which fails the test if something did wait for it.
 */
struct stall *stall_briefly(CUstream s);
struct stall *stall(CUstream s);
void stall_end(struct stall *stall);
bool stall_is_over(const struct stall *stall);

#endif
