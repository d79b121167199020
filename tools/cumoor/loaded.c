// SPDX-License-Identifier: MIT
#include "loaded.h"

void loaded_open(struct loaded *loaded, const char *path)
{
	*loaded = (struct loaded){ .path = path };
	check(cumoor_model_open(path, &loaded->model));
	loaded->count = cumoor_model_count(loaded->model);
	loaded->parts = allocate(loaded->count, sizeof(*loaded->parts));
	for (size_t i = 0; i < loaded->count; i++) {
		loaded->parts[i].tensor = cumoor_model_tensor(loaded->model, i);
		loaded->bytes += loaded->parts[i].tensor->bytes;
	}
}

/* A row of 4- or 6-bit elements may end inside a byte. */
static bool has_whole_rows(const struct cumoor_tensor *tensor)
{
	return tensor->dims && tensor->shape[0] && tensor->bytes % tensor->shape[0] == 0;
}

void loaded_shard(struct loaded *loaded, unsigned int rank, unsigned int ranks)
{
	size_t kept = 0;

	loaded->bytes = 0;
	for (size_t i = 0; i < loaded->count; i++) {
		struct cumoor_part part = loaded->parts[i];

		part.bytes = part.tensor->bytes;
		if (has_whole_rows(part.tensor))
			check(cumoor_part_shard(&part, 0, rank, ranks));
		else if (rank)
			continue;
		loaded->parts[kept++] = part;
		loaded->bytes += part.bytes;
	}
	loaded->count = kept;
}

uint64_t part_offset(const struct cumoor_part *part)
{
	const struct cumoor_tensor *tensor = part->tensor;

	return tensor->offset + (part->sliced ? tensor->bytes / tensor->shape[0] * part->start : 0);
}

void loaded_fill(struct loaded *loaded, struct cumoor_device *dev, cumoor_progress_fn progress,
		 void *data)
{
	check(cumoor_tag_set("weights"));
	check(cumoor_load(dev, loaded->parts, loaded->count, progress, data, NULL));
	check(cumoor_sync(dev, NULL));
}

void loaded_close(struct loaded *loaded, struct cumoor_device *dev)
{
	for (size_t i = 0; i < loaded->count; i++)
		check(cumoor_free(dev, loaded->parts[i].ptr, NULL));
	free(loaded->parts);
	cumoor_model_close(loaded->model);
}
