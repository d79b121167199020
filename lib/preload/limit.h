/* SPDX-License-Identifier: MIT */
/* Questions about a card's memory, answered as if the card were as large as the limit. */
#ifndef CUMOOR_PRELOAD_LIMIT_H
#define CUMOOR_PRELOAD_LIMIT_H

#include "preload/layer.h"

CUresult limit_mem_info(size_t *available, size_t *total);
CUresult limit_total(size_t *total, CUdevice card);
CUresult limit_nvml(void *device, struct nvml_memory *memory);
CUresult limit_nvml_v2(void *device, struct nvml_memory_v2 *memory);

/* With no limit and nothing reserved, if the library cannot say. */
struct cumoor_allowance allowance_on(int card);

#endif
