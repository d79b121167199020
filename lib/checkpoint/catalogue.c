// SPDX-License-Identifier: MIT
#include "checkpoint/catalogue.h"

#include <stdio.h>
#include <string.h>

#include "safetensors/header.h"
#include "safetensors/path.h"
#include "safetensors/slices/array.h"
#include "safetensors/slices/name.h"

/* It takes the names and shapes of the tensors. */
static int catalogue_add(struct catalogue *catalogue, struct shard *shard, size_t rank,
			 size_t number)
{
	struct draft_file *file;

	if (array_grow(&catalogue->shards, &catalogue->shard_room, catalogue->shard_count))
		return -ENOMEM;
	for (size_t i = 0; i < shard->count; i++) {
		if (array_grow(&catalogue->tensors, &catalogue->room, catalogue->count))
			return -ENOMEM;
		catalogue->tensors[catalogue->count++] =
			(struct placed){ shard->tensors[i], catalogue->shard_count };
		catalogue->bytes += shard->tensors[i].bytes;
		shard->tensors[i] = (struct cumoor_tensor){ 0 };
	}
	file = &catalogue->shards[catalogue->shard_count++];
	*file = (struct draft_file){ .rank = rank, .number = number };
	snprintf(file->owner, sizeof(file->owner), "rank %zu", rank);
	return 0;
}

static int by_name_then_shard(const void *left, const void *right)
{
	const struct placed *a = left, *b = right;

	return strcmp(a->tensor.name, b->tensor.name) ?: compare_u64(a->shard, b->shard);
}

/* Any number of ranks may have saved an array's empty slice, and the index names the first. */
static int drop_repeats(struct catalogue *catalogue)
{
	struct placed *all = catalogue->tensors;
	size_t kept = 1, length;
	struct box box;
	int err = 0;

	for (size_t i = 1; i < catalogue->count; i++) {
		const struct placed *first = &all[kept - 1];

		if (strcmp(first->tensor.name, all[i].tensor.name) != 0) {
			all[kept++] = all[i];
			continue;
		}
		if (!err && (all[i].tensor.bytes || !slice_parse(&all[i].tensor, &box, &length)))
			err = fail(-EINVAL,
				   "ranks %zu and %zu both saved a tensor \"%.200s\": "
				   "save each on one rank only",
				   catalogue->shards[first->shard].rank,
				   catalogue->shards[all[i].shard].rank, first->tensor.name);
		tensor_free(&all[i].tensor);
	}
	catalogue->count = kept;
	return err;
}

static int drop_unused_shards(struct catalogue *catalogue)
{
	size_t *numbers = calloc(catalogue->shard_count + 1, sizeof(*numbers));
	size_t kept = 0;

	if (!numbers)
		return fail_no_memory();
	for (size_t i = 0; i < catalogue->count; i++)
		numbers[catalogue->tensors[i].shard] = 1;
	for (size_t i = 0; i < catalogue->shard_count; i++) {
		if (!numbers[i])
			continue;
		numbers[i] = kept;
		catalogue->shards[kept++] = catalogue->shards[i];
	}
	catalogue->shard_count = kept;
	for (size_t i = 0; i < catalogue->count; i++) {
		struct placed *placed = &catalogue->tensors[i];

		placed->shard = numbers[placed->shard];
		placed->tensor.file = catalogue->shards[placed->shard].owner;
	}
	free(numbers);
	return 0;
}

int catalogue_read(struct catalogue *catalogue, const struct contribution *parts, size_t ranks)
{
	int err = 0;

	for (size_t rank = 0; rank < ranks; rank++) {
		for (size_t i = 0; i < parts[rank].count && !err; i++) {
			struct shard shard;

			err = shard_open(&shard, PATH("%s/%zu", parts[rank].path, i));
			if (!err && shard.count)
				err = catalogue_add(catalogue, &shard, rank, i);
			shard_close(&shard);
		}
	}
	if (err || !catalogue->count)
		return err;
	qsort(catalogue->tensors, catalogue->count, sizeof(struct placed), by_name_then_shard);
	return drop_repeats(catalogue)
		       ?: drop_unused_shards(catalogue)
		       ?: arrays_check(&catalogue->tensors->tensor, catalogue->count, sizeof(struct placed));
}

void catalogue_free(struct catalogue *catalogue)
{
	for (size_t i = 0; i < catalogue->count; i++)
		tensor_free(&catalogue->tensors[i].tensor);
	free(catalogue->tensors);
	free(catalogue->shards);
}
