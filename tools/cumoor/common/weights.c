// SPDX-License-Identifier: MIT
#include "common/weights.h"

void weights_open(struct weights *weights, const char *path)
{
	*weights = (struct weights){ .path = path };
	check(cumoor_model_open(path, &weights->model));
	weights->count = cumoor_model_count(weights->model);
	weights->parts = allocate(weights->count, sizeof(*weights->parts));
	for (size_t i = 0; i < weights->count; i++) {
		weights->parts[i].tensor = cumoor_model_tensor(weights->model, i);
		weights->bytes += weights->parts[i].tensor->bytes;
	}
}

/* A row of 4- or 6-bit elements may end inside a byte. */
static bool has_whole_rows(const struct cumoor_tensor *tensor)
{
	return tensor->dims && tensor->shape[0] && tensor->bytes % tensor->shape[0] == 0;
}

void weights_shard(struct weights *weights, unsigned int rank, unsigned int ranks)
{
	size_t kept = 0;

	weights->bytes = 0;
	for (size_t i = 0; i < weights->count; i++) {
		struct cumoor_part part = weights->parts[i];

		part.bytes = part.tensor->bytes;
		if (has_whole_rows(part.tensor))
			check(cumoor_part_shard(&part, 0, rank, ranks));
		else if (rank)
			continue;
		weights->parts[kept++] = part;
		weights->bytes += part.bytes;
	}
	weights->count = kept;
}

uint64_t part_offset(const struct cumoor_part *part)
{
	const struct cumoor_tensor *tensor = part->tensor;

	return tensor->offset + (part->sliced ? tensor->bytes / tensor->shape[0] * part->start : 0);
}

void weights_load(struct weights *weights, struct cumoor_device *dev, cumoor_progress_fn progress,
		  void *data)
{
	check(cumoor_tag_set("weights"));
	check(cumoor_load(dev, weights->parts, weights->count, progress, data, NULL));
	check(cumoor_sync(dev, NULL));
}

struct cumoor_entry *weights_entries(const struct weights *weights)
{
	struct cumoor_entry *entries = allocate(weights->count, sizeof(*entries));

	for (size_t i = 0; i < weights->count; i++) {
		const struct cumoor_tensor *tensor = weights->parts[i].tensor;

		entries[i] = (struct cumoor_entry){ tensor->name, tensor->dtype, tensor->shape,
						    tensor->dims, weights->parts[i].ptr };
	}
	return entries;
}

void weights_close(struct weights *weights, struct cumoor_device *dev)
{
	for (size_t i = 0; i < weights->count; i++)
		check(cumoor_free(dev, weights->parts[i].ptr, NULL));
	free(weights->parts);
	cumoor_model_close(weights->model);
}
