/* SPDX-License-Identifier: MIT */
/* What happens when a device is full: offloading makes room, or the message suggests it. */
#pragma once

#include <cumoor.h>

namespace cumoor
{

/* For a device that is being opened. */
void pressure_watch(cumoor_device *dev, int index);

/* A sentence for this thread's failure, with a space before it; or "". */
const char *pressure_advice();

} // namespace cumoor
