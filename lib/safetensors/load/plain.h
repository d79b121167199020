/* SPDX-License-Identifier: MIT */
/* A load into host memory that needs no workers, and takes no lock that another thread knows. */
#ifndef CUMOOR_SAFETENSORS_LOAD_PLAIN_H
#define CUMOOR_SAFETENSORS_LOAD_PLAIN_H

#include "safetensors/load/load.h"

/* Read all that @load names, on this thread, and add it to the tallies. */
int load_plainly(struct load *load);

#endif
