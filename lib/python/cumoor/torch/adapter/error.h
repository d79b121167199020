/* SPDX-License-Identifier: MIT */
/* cumoor's failures as PyTorch's exceptions. */
#pragma once

#include <c10/util/Exception.h>
#include <cumoor.h>

#include <cerrno>

namespace cumoor
{

inline void check(int err)
{
	TORCH_CHECK(!err, "cumoor: ", cumoor_error());
}

/* For deleters, which must not throw. At exit there is nothing left to give back. */
inline bool succeeds(int err)
{
	if (C10_LIKELY(!err) || err == -ESHUTDOWN || err == -ECHILD)
		return !err;
	TORCH_WARN_ONCE("cumoor cannot free a tensor's memory: ", cumoor_error());
	return false;
}

inline bool is_full(int err)
{
	return err == -ENOMEM || err == -EDQUOT;
}

[[noreturn]] inline void left_out(const char *what, const char *instead)
{
	C10_THROW_ERROR(NotImplementedError,
			c10::str("cumoor's allocator does not support ", what, ". ", instead));
}

} // namespace cumoor
