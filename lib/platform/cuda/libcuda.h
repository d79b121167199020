/* SPDX-License-Identifier: MIT */
/* The one place that opens libcuda. It is built even without CUDA's headers. */
#ifndef CUMOOR_PLATFORM_CUDA_LIBCUDA_H
#define CUMOOR_PLATFORM_CUDA_LIBCUDA_H

#include "cumoor.h"

#define LIBCUDA "libcuda.so.1"
#define LIBCUDA_IS_STUB LIBCUDA " is a stub, not the NVIDIA driver"

/* A handle for dlsym(), or NULL with static text in @cause. This does not start CUDA. */
void *libcuda_open(const char **cause);

/*
 * The layer defines this, where it is preloaded: the driver's own function for one that dlsym()
 * gave. What the library takes from the driver must not be counted again, or come from the pool.
 */
void *cumoor_layer_bypass(void *function) __attribute__((weak));

/* And this, for an exposed block that is being freed. No lock may be held. */
void cumoor_layer_reuse(void *ptr, size_t size) __attribute__((weak));

/* And this, which calls a hook so that the gate does not hold it back with its pool locked. */
void cumoor_layer_call_hook(cumoor_hook_fn fn, const struct cumoor_region *region, void *data)
	__attribute__((weak));

#endif
