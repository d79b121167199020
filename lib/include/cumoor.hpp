/* SPDX-License-Identifier: MIT */
/*
 * cumoor for C++17. It is all in headers, and needs no CUDA toolkit. For Thrust, also include
 * <cumoor/thrust.hpp>.
 *
 * Arguments As in cumoor.h, but sizes count elements, and a stream that is left out is the legacy
 *           stream. Each object's get() gives its handle, for the calls that only cumoor.h has.
 * Errors    A call throws cumoor::out_of_memory, which is a std::bad_alloc, or cumoor::error.
 * Ownership Owners can be moved but not copied, and their destructors never throw.
 * Threads   As with the standard library's objects, const members may be called at the same time.
 */
#ifndef CUMOOR_HPP
#define CUMOOR_HPP

#include "cumoor/array.hpp"
#include "cumoor/buffer.hpp"
#include "cumoor/checkpoint.hpp"
#include "cumoor/device.hpp"
#include "cumoor/error.hpp"
#include "cumoor/graph.hpp"
#include "cumoor/resource.hpp"

#endif
