/* SPDX-License-Identifier: MIT */
/*
 * CUDA's runtime headers include this file, which comes with nvcc and not with PyTorch's wheels.
 * Host code needs from it only the alignment, and that the annotations for devices vanish.
 */
#ifndef CUMOOR_TORCH_HOST_DEFINES_H
#define CUMOOR_TORCH_HOST_DEFINES_H

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __forceinline__ inline
#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
/* NOLINTEND(bugprone-reserved-identifier) */
#define CUDARTAPI
#define CUDARTAPI_CDECL

#endif
