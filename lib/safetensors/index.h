/* SPDX-License-Identifier: MIT */
/* A sharded checkpoint's index: which file each tensor is in. */
#ifndef CUMOOR_SAFETENSORS_INDEX_H
#define CUMOOR_SAFETENSORS_INDEX_H

#include <stdbool.h>
#include <stddef.h>

struct assignment {
	char *tensor;
	char *file; /* relative to the index's folder */
	bool found; /* in that file; for the caller to set */
};

struct index {
	struct assignment *entries; /* by file, then by tensor; each tensor once */
	size_t count, room;
	bool had_repeats;
};

/* Errors name the file. Free it even after a failure. */
int index_read(struct index *index, const char *path);
void index_free(struct index *index);

#endif
