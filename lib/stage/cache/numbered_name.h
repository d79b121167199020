/* SPDX-License-Identifier: MIT */
/* The name of one file of a series, such as "model-00002-of-00003.fp16.safetensors". */
#ifndef CUMOOR_STAGE_CACHE_NUMBERED_NAME_H
#define CUMOOR_STAGE_CACHE_NUMBERED_NAME_H

#include <stdbool.h>

struct numbered_name {
	const char *name;
	int stem, digits; /* the lengths of what comes before its number, and of that */
	const char *tail; /* "-of-00003.fp16.safetensors" */
	unsigned long number, total;
};

/* False if @name is not numbered. */
bool numbered_name_parse(const char *name, struct numbered_name *member);

#endif
