/* SPDX-License-Identifier: MIT */
/* The thread that answers the control channel, and the module's signals. */
#ifndef CUMOOR_SHARE_CONTROL_SERVER_H
#define CUMOOR_SHARE_CONTROL_SERVER_H

#include "platform/device.h"

/* The random part of this process's socket names, or 0 if it has none. */
extern _Atomic uint64_t control_instance;

/* Listen for those on the card of @dev. A process that cannot works all the same. */
void control_listen(struct cumoor_device *dev);

/*
 * Held while a request is served, so whoever holds it knows that the thread is not in the driver.
 * It comes before every other lock of the library.
 */
extern struct mutex control_serving;

#endif
