/* SPDX-License-Identifier: MIT */
/* pin_memory=True, from the pinned pool nearest the device in use. */
#pragma once

#include <ATen/core/CachingHostAllocator.h>

namespace cumoor
{

at::HostAllocator *pinned_allocator();

} // namespace cumoor
