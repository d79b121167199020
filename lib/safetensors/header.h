/* SPDX-License-Identifier: MIT */
/* One safetensors file: its header, parsed and checked as the reference implementation does. */
#ifndef CUMOOR_SAFETENSORS_HEADER_H
#define CUMOOR_SAFETENSORS_HEADER_H

#include "cumoor.h"
#include "safetensors/file.h"

#define LENGTH_BYTES 8 /* before the header */

struct metadata {
	char *key, *value;
};

struct shard {
	struct model_file file;
	struct cumoor_tensor *tensors; /* by offset */
	size_t count, room;
	bool sealed;		   /* cumoor wrote the header, with checksums */
	bool renamed;		   /* its names have changed since, on purpose or not */
	struct metadata *metadata; /* the program's */
	size_t metadata_count, metadata_room;
};

/* Its name and shape, for one who has taken those from a shard. */
void tensor_free(const struct cumoor_tensor *tensor);

/* Errors name the file. Close it even after a failure. */
int shard_open(struct shard *shard, const char *path);
void shard_close(struct shard *shard);

/*
 * For one whose tensors will be loaded, and that is zero but for its open file. It may have been
 * renamed only if it is @indexed, and the caller must then hold its names against the index.
 */
int shard_read(struct shard *shard, bool indexed);

#endif
