/* SPDX-License-Identifier: MIT */
/*
 * Whether an uncached file is read into the page cache, or past it.
 *
 * A file whose model fits is let in, and stays. Any other is let in only on loan: while other
 * processes of the machine read it too, so that they fetch it once between them. The last of them
 * drops it again.
 */
#ifndef CUMOOR_STAGE_CACHE_ADMISSION_H
#define CUMOOR_STAGE_CACHE_ADMISSION_H

#include <stdbool.h>

/* The verdict on one file. All of the process's descriptors of that file share it. */
struct admission;

/* Hold the verdict that the file has already. NULL if it has none. */
struct admission *admission_find(int fd);

/* The same, but give it one if need be. A file that has failed to fit stays so. NULL on failure. */
struct admission *admission_hold(int fd, bool fits);

/* @fd is any open descriptor of the file. @admission may be NULL. */
void admission_release(struct admission *admission, int fd);

/* Whether the next read is to go through the cache. With @borrow it always does. */
bool admission_grant(struct admission *admission, bool borrow);

#endif
