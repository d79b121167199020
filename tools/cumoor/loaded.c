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
