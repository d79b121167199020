/* SPDX-License-Identifier: MIT */
/*
 * Where the device limit and the pinned limit came from. A plan gives each rank a part of them, and
 * beside a part it leaves NAME_ORIGIN="PART/WHOLE", with no WHOLE if it divided the default.
 */
#ifndef CUMOOR_SYS_LIMIT_H
#define CUMOOR_SYS_LIMIT_H

#include <stdbool.h>

/* Each of these needs the settings to be loaded, and is constant while they are. */

/* "CUMOOR_PINNED_LIMIT" or "CUMOOR_DEVICE_LIMIT". */
const char *limit_name(bool pinned);

/* Its value; "" for the default. */
const char *limit_text(bool pinned);

/* What a plan divided to get that value: "" for the default. NULL if it is not a plan's part. */
const char *limit_whole(bool pinned);

/*
 * Whether a user, a site or cumoor_configure() set the limit, or the whole that it is a part of.
 * The pools obey every limit, but only such a one may fail a call that the driver would serve.
 */
bool limit_is_set(bool pinned);

#endif
