/* SPDX-License-Identifier: MIT */
/* Copies: large ones of pageable memory go through staging. */
#ifndef CUMOOR_PRELOAD_COPY_H
#define CUMOOR_PRELOAD_COPY_H

#include "preload/layer.h"

/* Between the host and a device. A call that allows neither is between devices. */
enum ways {
	NEITHER_WAY,
	INWARD,
	OUTWARD,
	EITHER_WAY
};

CUresult copy(CUdeviceptr dst, CUdeviceptr src, size_t size, enum ways ways, CUstream s);

#endif
