// SPDX-License-Identifier: MIT
/* A model: the tensors of its shards that count, by position and by name. */

#include <string.h>
#include <sys/stat.h>

#include "model/folder.h"
#include "model/fs.h"
#include "model/header.h"
#include "model/index.h"
#include "sys/array.h"
#include "sys/error.h"

#define OPEN_ATTEMPTS 3
#define POINTER sizeof(const struct cumoor_tensor *)

struct cumoor_model {
	char *path;
	struct shard *shards;
	size_t shard_count, shard_room;
	const struct cumoor_tensor **tensors, **by_name;
	size_t count, room;
};

static int add_shard(struct cumoor_model *model, const char *path, struct shard **shard)
{
	if (array_grow(&model->shards, &model->shard_room, model->shard_count))
		return -ENOMEM;
	*shard = &model->shards[model->shard_count++];
	return shard_open(*shard, path);
}

static int add_tensor(struct cumoor_model *model, const struct cumoor_tensor *tensor)
{
	if (array_grow_bytes(&model->tensors, &model->room, model->count, POINTER))
		return -ENOMEM;
	model->tensors[model->count++] = tensor;
	return 0;
}

static int add_file(struct cumoor_model *model, const char *path)
{
	struct shard *shard;
	int err = add_shard(model, path, &shard);

	for (size_t i = 0; !err && i < shard->count; i++)
		err = add_tensor(model, &shard->tensors[i]);
	return err;
}

static int find_assignment(const void *name, const void *entry)
{
	return strcmp(name, ((const struct assignment *)entry)->tensor);
}

/* The index decides: whatever else a shard holds is stale. */
static int add_assigned(struct cumoor_model *model, const struct shard *shard,
			struct assignment *entries, size_t count)
{
	for (size_t i = 0; i < shard->count; i++) {
		struct assignment *entry = bsearch(shard->tensors[i].name, entries, count,
						   sizeof(*entry), find_assignment);

		if (!entry)
			continue;
		entry->found = true;
		if (add_tensor(model, &shard->tensors[i]))
			return -ENOMEM;
	}
	for (size_t i = 0; i < count; i++)
		if (!entries[i].found)
			return fail(-EINVAL,
				    "%s: the index puts tensor \"%.200s\" here, but it is not",
				    shard->file.path, entries[i].tensor);
	return 0;
}

/* Shards lie beside the index's name, not beside what that may be a link to. */
static int add_indexed_shard(struct cumoor_model *model, const char *index_path,
			     struct assignment *entries, size_t count)
{
	const char *slash = strrchr(index_path, '/');
	autofree char *path =
		path_join(index_path, slash ? slash + 1 - index_path : 0, entries->file);
	struct shard *shard;
	int err = path ? add_shard(model, path, &shard) : fail_no_memory();

	if (err == -ENOENT)
		return fail_within(err, "%s: a shard is missing", index_path);
	return err ? err : add_assigned(model, shard, entries, count);
}

static int add_index(struct cumoor_model *model, const char *path)
{
	struct index index;
	int err = index_read(&index, path);

	for (size_t first = 0, end = 0; !err && first < index.count; first = end) {
		while (end < index.count &&
		       !strcmp(index.entries[end].file, index.entries[first].file))
			end++;
		err = add_indexed_shard(model, path, &index.entries[first], end - first);
	}
	index_free(&index);
	return err;
}

static int add_path(struct cumoor_model *model, const char *path)
{
	return has_suffix(path, ".json") ? add_index(model, path) : add_file(model, path);
}

static int add_folder(struct cumoor_model *model, const char *folder)
{
	struct paths paths;
	int err = folder_choose(folder, &paths);

	for (size_t i = 0; i < paths.count && !err; i++)
		err = add_path(model, paths.items[i]);
	paths_free(&paths);
	return err;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp((*(const struct cumoor_tensor *const *)a)->name,
		      (*(const struct cumoor_tensor *const *)b)->name);
}

static int sort_names(struct cumoor_model *model)
{
	const struct cumoor_tensor **names = calloc(model->count + 1, POINTER);

	model->by_name = names;
	if (!names)
		return fail_no_memory();
	for (size_t i = 0; i < model->count; i++)
		names[i] = model->tensors[i];
	qsort(names, model->count, POINTER, compare_names);
	for (size_t i = 1; i < model->count; i++)
		if (!strcmp(names[i - 1]->name, names[i]->name))
			return fail(-EINVAL,
				    "%s: tensor \"%.200s\" is in both %s and %s: name one file",
				    model->path, names[i]->name, names[i - 1]->file,
				    names[i]->file);
	return 0;
}

static int model_read(struct cumoor_model *model, const char *path)
{
	struct stat st;
	int err;

	model->path = strdup(path);
	if (!model->path)
		return fail_no_memory();
	err = path_examine(path, true, &st);
	if (!err)
		err = S_ISDIR(st.st_mode) ? add_folder(model, path) : add_path(model, path);
	return err ? err : sort_names(model);
}

static int model_new(const char *path, struct cumoor_model **model)
{
	int err;

	*model = calloc(1, sizeof(**model));
	err = *model ? model_read(*model, path) : fail_no_memory();
	if (err) {
		cumoor_model_close(*model);
		*model = NULL;
	}
	return err;
}

int cumoor_model_open(const char *path, struct cumoor_model **model)
{
	int err = path && model ? -ENOENT : fail_null();

	/* A save may replace the index, and remove its shards, between our reading the two. */
	for (int i = 0; i < OPEN_ATTEMPTS && err == -ENOENT; i++)
		err = model_new(path, model);
	return err;
}

void cumoor_model_close(struct cumoor_model *model)
{
	if (!model)
		return;
	for (size_t i = 0; i < model->shard_count; i++)
		shard_close(&model->shards[i]);
	free(model->shards);
	free(model->tensors);
	free(model->by_name);
	free(model->path);
	free(model);
}

size_t cumoor_model_count(const struct cumoor_model *model)
{
	return model ? model->count : 0;
}

const struct cumoor_tensor *cumoor_model_tensor(const struct cumoor_model *model, size_t index)
{
	return index < cumoor_model_count(model) ? model->tensors[index] : NULL;
}

int cumoor_model_find(const struct cumoor_model *model, const char *name,
		      const struct cumoor_tensor **tensor)
{
	const struct cumoor_tensor wanted = { .name = name }, *key = &wanted, **found;

	if (!model || !name || !tensor)
		return fail_null();
	found = bsearch(&key, model->by_name, model->count, POINTER, compare_names);
	*tensor = found ? *found : NULL;
	return found ? 0 : fail(-ENOENT, "%s has no tensor \"%s\"", model->path, name);
}

int cumoor_model_metadata(const struct cumoor_model *model, size_t index, const char **key,
			  const char **value)
{
	if (!model || !key || !value)
		return fail_null();
	if (!model->shard_count || index >= model->shards->metadata_count)
		return fail(-ENOENT, "%s has no metadata entry %zu", model->path, index);
	*key = model->shards->metadata[index].key;
	*value = model->shards->metadata[index].value;
	return 0;
}
