// SPDX-License-Identifier: MIT
#include "safetensors/metadata.h"

#include <string.h>

#include "safetensors/dtype.h"
#include "safetensors/seal.h"

static int find_name(const void *name, const void *tensor)
{
	return strcmp(name, ((const struct cumoor_tensor *)tensor)->name);
}

/* A tensor that another tool has changed stays as that left it. */
static void restore_complex(struct shard *shard, const struct metadata *item)
{
	struct cumoor_tensor *tensor;

	if (strncmp(item->key, DTYPE_KEY, strlen(DTYPE_KEY)) != 0 ||
	    strcmp(item->value, COMPLEX) != 0)
		return;
	tensor = bsearch(item->key + strlen(DTYPE_KEY), shard->tensors, shard->count,
			 sizeof(*tensor), find_name);
	if (!tensor || strcmp(tensor->dtype, COMPLEX_PART) != 0 || !tensor->dims ||
	    tensor->shape[tensor->dims - 1] != 2)
		return;
	tensor->dtype = COMPLEX;
	tensor->bits = COMPLEX_BITS;
	tensor->dims--;
}

void metadata_restore_complex(struct shard *shard)
{
	for (size_t i = 0; i < shard->metadata_count; i++)
		restore_complex(shard, &shard->metadata[i]);
}

bool metadata_key_is_own(const char *key)
{
	return !strcmp(key, SEAL_KEY) || !strncmp(key, DTYPE_KEY, strlen(DTYPE_KEY));
}

/* The last entry that has the checksums, or NULL. */
static const struct metadata *find_seal(const struct shard *shard)
{
	for (size_t i = shard->metadata_count; i--;)
		if (!strcmp(shard->metadata[i].key, SEAL_KEY))
			return &shard->metadata[i];
	return NULL;
}

/* In a header that cumoor wrote, the program's entries are those that follow the checksums. */
static void hide_own_metadata(struct shard *shard)
{
	const struct metadata *seal = shard->sealed ? find_seal(shard) : NULL;
	size_t kept = 0;

	for (size_t i = 0; i < shard->metadata_count; i++) {
		struct metadata *item = &shard->metadata[i];

		if ((seal && item < seal) || metadata_key_is_own(item->key)) {
			free(item->key);
			free(item->value);
		} else {
			shard->metadata[kept++] = *item;
		}
	}
	shard->metadata_count = kept;
}

int metadata_take_checksums(struct shard *shard, bool wanted)
{
	const struct metadata *seal = find_seal(shard);
	struct tally **recorded = model_file_checksums(&shard->file);
	const char *unchecked = NULL;
	int err = 0;

	if (!seal)
		unchecked = "its file has no checksums";
	else if (!shard->sealed)
		unchecked = "another program has rewritten its file";
	else if (!wanted)
		unchecked = "CUMOOR_CHECKSUMS is off";
	else
		err = seal_read(seal->value, shard->tensors, shard->count, recorded);
	if (!unchecked && !*recorded)
		unchecked = "its file has a later release's kind of checksums";
	for (size_t i = 0; i < shard->count; i++)
		shard->tensors[i].unchecked = unchecked;
	hide_own_metadata(shard);
	return err;
}
