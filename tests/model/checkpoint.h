/* SPDX-License-Identifier: MIT */
/* Checkpoints for the tests of saving. Each version has other bytes under the same names. */
#ifndef CUMOOR_MODEL_CHECKPOINT_H
#define CUMOOR_MODEL_CHECKPOINT_H

#include "rig/files.h"

#define TENSORS 6

#define OPTIONS(...)                                                                       \
	(&(struct cumoor_save_options){ .struct_size = sizeof(struct cumoor_save_options), \
					__VA_ARGS__ })

struct checkpoint {
	struct cumoor_entry entries[TENSORS];
	uint64_t sizes[TENSORS];
	uint64_t bytes;
};

/* Of about 6 times @unit bytes. Once there is a device, it is in every kind of memory. */
struct checkpoint *checkpoint_new(unsigned int version, size_t unit);

/* Of one that was made with a device. */
void checkpoint_free(struct checkpoint *checkpoint);

/* The version that @path holds, which must be whole. */
unsigned int version_at(const char *path);

/* As two ranks, of three tensors each. */
int save_as_rank(const char *folder, const struct checkpoint *checkpoint, unsigned int rank,
		 const char *stamp);

/* How many names match @pattern. */
size_t count_files(const char *pattern);

#endif
