/* SPDX-License-Identifier: MIT */
/* The entries that cumoor puts into a file's metadata for itself, as a reader takes them. */
#ifndef CUMOOR_SAFETENSORS_METADATA_H
#define CUMOOR_SAFETENSORS_METADATA_H

#include "safetensors/header.h"

bool metadata_key_is_own(const char *key);

/* Give complex doubles their type back, while the tensors are sorted by name. */
void metadata_restore_complex(struct shard *shard);

/* Keep the checksums if they are @wanted, and leave only the program's entries. */
int metadata_take_checksums(struct shard *shard, bool wanted);

#endif
