/* SPDX-License-Identifier: MIT */
/* What the driver says of a pointer, put right for pool blocks. */
#ifndef CUMOOR_PRELOAD_POOL_ATTRIBUTES_H
#define CUMOOR_PRELOAD_POOL_ATTRIBUTES_H

#include "preload/layer.h"

CUresult attributes_range(CUdeviceptr *start, size_t *size, CUdeviceptr ptr);
CUresult attributes_get_one(void *value, CUpointer_attribute which, CUdeviceptr ptr);
CUresult attributes_get(unsigned int count, CUpointer_attribute *which, void **values,
			CUdeviceptr ptr);
CUresult attributes_set(const void *value, CUpointer_attribute which, CUdeviceptr ptr);
CUresult attributes_expose_range(CUdeviceptr ptr, size_t size);
CUresult attributes_host_flags(unsigned int *flags, void *ptr);

#endif
