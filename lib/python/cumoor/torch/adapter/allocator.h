/* SPDX-License-Identifier: MIT */
/* PyTorch's interface to an allocator, on the rest of the adapter. */
#pragma once

#include "block.h"

namespace cumoor
{

/* @current goes on serving sourced pools, and the handles that processes without cumoor send. */
api::CUDAAllocator *allocator_create(api::CUDAAllocator *current);

} // namespace cumoor
