/* SPDX-License-Identifier: MIT */
/* The places' names, which are stored once and known to blocks by number. */
#ifndef CUMOOR_PLACE_NAMES_H
#define CUMOOR_PLACE_NAMES_H

#include <stdatomic.h>

#define PLACE_BITS 12
#define MAX_PLACES (1 << PLACE_BITS)
#define PLACE_SIZE 128

#define NO_PLACE 0     /* whose name is empty */
#define OTHER_PLACES 1 /* all that came after the table was full */

/* One more than the highest number in use. */
extern atomic_uint place_count;

/* The number for @name, which is added if it is new. Too long a name loses its beginning. */
unsigned int place_get(const char *name);

const char *place_name(unsigned int place);

#endif
