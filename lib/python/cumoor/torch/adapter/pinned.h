/* SPDX-License-Identifier: MIT */
/*
 * pin_memory=True, from the pinned pool nearest the device in use. Forked children share it, as
 * they do PyTorch's own: a DataLoader's workers may read a data set that is pinned.
 */
#pragma once

#include <ATen/core/CachingHostAllocator.h>

namespace cumoor
{

at::HostAllocator *pinned_allocator();

} // namespace cumoor
