// SPDX-License-Identifier: MIT
/* A model: the tensors of its shards that count, by position and by name. */

#include <string.h>

#include "safetensors/advice.h"
#include "safetensors/folder.h"
#include "safetensors/header.h"
#include "safetensors/index.h"
#include "safetensors/names.h"
#include "safetensors/seal.h"
#include "safetensors/slices/array.h"
#include "stage/cache/admission.h"
#include "stage/cache/footprint.h"
#include "sys/containers/array.h"
#include "sys/error.h"

#define OPEN_ATTEMPTS 3
#define POINTER sizeof(const struct cumoor_tensor *)

struct cumoor_model {
	char *path;
	struct shard *shards;
	size_t shard_count;
	const struct cumoor_tensor **tensors, **by_name;
	size_t count, room;
	struct sliced_array *arrays;
	bool indexed;
};

/*
 * All are opened before any is read, which leaves a save little time to remove them. A link to the
 * latest folder may still have moved on between two of them.
 */
static int open_files(struct cumoor_model *model, const struct name_list *paths)
{
	int err = 0;

	model->shards = calloc(paths->count + 1, sizeof(*model->shards));
	if (!model->shards)
		return fail_no_memory();
	for (size_t i = 0; i < paths->count && !err; i++) {
		err = model_file_open(&model->shards[model->shard_count++].file, paths->items[i]);
		if (err)
			error_prefix("%s", paths->items[i]);
	}
	for (size_t i = 0; i + 1 < paths->count && !err; i++)
		if (model_file_is_replaced(&model->shards[i].file))
			err = fail(-ESTALE,
				   "%s: it was replaced while the other shards were opened",
				   paths->items[i]);
	return err;
}

static int add_tensor(struct cumoor_model *model, const struct cumoor_tensor *tensor)
{
	if (array_grow_bytes(&model->tensors, &model->room, model->count, POINTER))
		return -ENOMEM;
	model->tensors[model->count++] = tensor;
	return 0;
}

static int add_files(struct cumoor_model *model, const struct name_list *paths)
{
	int err = open_files(model, paths);

	for (size_t i = 0; i < paths->count && !err; i++) {
		struct shard *shard = &model->shards[i];

		err = shard_read(shard, false);
		for (size_t j = 0; j < shard->count && !err; j++)
			err = add_tensor(model, &shard->tensors[j]);
	}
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
	size_t found = 0;

	for (size_t i = 0; i < shard->count; i++) {
		struct assignment *entry = bsearch(shard->tensors[i].name, entries, count,
						   sizeof(*entry), find_assignment);

		if (!entry)
			continue;
		found += !entry->found;
		entry->found = true;
		if (add_tensor(model, &shard->tensors[i]))
			return -ENOMEM;
	}
	/* No accident makes the same change to a name in two files. */
	if (shard->renamed && found != shard->count)
		return fail_within(seal_fail_damaged(), "%s", shard->file.path);
	for (size_t i = 0; i < count; i++)
		if (!entries[i].found)
			return fail(-EINVAL,
				    "%s: the index puts tensor \"%.200s\" here, but it is not",
				    shard->file.path, entries[i].tensor);
	return 0;
}

/* Past the entries that are in the same file as the @first. */
static size_t next_file(const struct index *index, size_t first)
{
	size_t end = first;

	while (end < index->count && !strcmp(index->entries[end].file, index->entries[first].file))
		end++;
	return end;
}

/* Shards lie beside the index's name, not beside what that may be a link to. */
static int open_indexed(struct cumoor_model *model, const struct index *index, const char *path)
{
	struct name_list paths = { 0 };
	int err = 0;

	for (size_t i = 0; i < index->count && !err; i = next_file(index, i))
		err = name_list_add_path(&paths, path, basename(path) - path,
					 index->entries[i].file);
	if (!err)
		err = open_files(model, &paths);
	name_list_free(&paths);
	return err == -ENOENT ? fail_within(-ENODATA, "%s: a shard is missing", path) : err;
}

/*
 * Other damage to an index makes it name a tensor or a file that is not there. But one name may
 * also have turned into its neighbour's.
 */
static int check_none_lost(const struct index *index, const char *path, const struct shard *shard,
			   size_t assigned)
{
	if (!index->had_repeats || !shard->sealed || assigned == shard->count)
		return 0;
	return fail(-EBADMSG, "%s is damaged: it names one tensor twice, and omits one of %s", path,
		    shard->file.path);
}

static int add_index(struct cumoor_model *model, const char *path)
{
	struct index index;
	int err = index_read(&index, path);

	if (!err)
		err = open_indexed(model, &index, path);
	model->indexed = true;
	for (size_t i = 0, first = 0; i < model->shard_count && !err; i++) {
		size_t end = next_file(&index, first);

		err = shard_read(&model->shards[i], true);
		if (!err)
			err = add_assigned(model, &model->shards[i], &index.entries[first],
					   end - first);
		if (!err)
			err = check_none_lost(&index, path, &model->shards[i], end - first);
		first = end;
	}
	index_free(&index);
	return err;
}

static int add_paths(struct cumoor_model *model, const struct name_list *paths)
{
	const char *first = paths->items[0];

	return has_suffix(first, ".json") ? add_index(model, first) : add_files(model, paths);
}

static int add_folder(struct cumoor_model *model, const char *folder)
{
	struct name_list paths;
	int err = folder_choose(folder, &paths);

	if (!err) {
		err = add_paths(model, &paths);
		/* They were listed, so there has been a model. */
		err = err == -ENOENT ? -ENODATA : err;
	}
	name_list_free(&paths);
	return err;
}

static int add_named(struct cumoor_model *model)
{
	int err = add_paths(model, &(struct name_list){ .items = &model->path, .count = 1 });

	if (err == -EINVAL && !strstr(basename(model->path), WEIGHTS))
		advise_on_file(model->path);
	return err == -ENOENT ? fail_absent(model->path) : err;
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

/* Once for all of its files, however they are read later. */
static void admit_to_cache(struct cumoor_model *model)
{
	uint64_t bytes = 0;
	bool fits;

	for (size_t i = 0; i < model->shard_count; i++)
		bytes += model->shards[i].file.size;
	fits = footprint_fits(model->shards->file.path, bytes);
	for (size_t i = 0; i < model->shard_count; i++)
		model->shards[i].file.admission = admission_hold(model->shards[i].file.fd, fits);
}

/* One shard may be opened by itself. It then shows the slices of the arrays that it has part of. */
static int assemble(struct cumoor_model *model)
{
	int err = arrays_assemble(model->tensors, &model->count, model->indexed, &model->arrays);

	return err ? fail_within(err, "%s", model->path) : 0;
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
		err = S_ISDIR(st.st_mode) ? add_folder(model, path) : add_named(model);
	if (!err && model->shard_count)
		admit_to_cache(model);
	return err ? err : assemble(model) ?: sort_names(model);
}

/* A save may replace the index, and remove its shards, between our reading the two. */
static bool may_pass(int err)
{
	return err == -ENOENT || err == -ENODATA || err == -ESTALE;
}

int cumoor_model_open(const char *path, struct cumoor_model **model)
{
	int err = path && model ? -ENOENT : fail_null();

	for (int i = 0; i < OPEN_ATTEMPTS && may_pass(err); i++) {
		*model = calloc(1, sizeof(**model));
		err = *model ? model_read(*model, path) : fail_no_memory();
		if (err) {
			cumoor_model_close(*model);
			*model = NULL;
		}
	}
	return err;
}

void cumoor_model_close(struct cumoor_model *model)
{
	if (!model)
		return;
	for (size_t i = 0; i < model->shard_count; i++)
		shard_close(&model->shards[i]);
	arrays_free(model->arrays);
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

int cumoor_tensor_check_stale(const struct cumoor_tensor *tensor)
{
	const struct sliced_array *array;
	int err = 0;

	if (!tensor)
		return fail_null();
	array = sliced_array_of(tensor);
	if (!array)
		return model_file_check_version(tensor->fd, tensor->file);
	for (size_t i = 0; i < array->tensor.slices && !err; i++)
		err = model_file_check_version(array->slices[i].tensor->fd,
					       array->slices[i].tensor->file);
	return err;
}
