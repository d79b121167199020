// SPDX-License-Identifier: MIT
#include "safetensors/header.h"

#include <endian.h>
#include <string.h>

#include "safetensors/dtype.h"
#include "safetensors/json.h"
#include "safetensors/metadata.h"
#include "safetensors/seal.h"
#include "sys/error.h"
#include "sys/settings.h"
#include "sys/size.h"

#define HEAD_BYTES 32
#define INCOMPLETE ": the download may be incomplete"

/* A tensor's entry, as it is being read. */
struct header_entry {
	struct cumoor_tensor *tensor;
	bool has_offsets;
};

static int set_dtype(struct header_entry *entry, const json_t *value)
{
	const char *name = json_string_value(value);

	/* The reference implementation also reads {"F32": null}. */
	if (json_object_size(value) == 1) {
		void *only = json_object_iter((json_t *)value);

		name = json_is_null(json_object_iter_value(only)) ? json_object_iter_key(only)
								  : NULL;
	}
	if (!name || entry->tensor->dtype || strlen(name) < json_string_length(value))
		return fail(-EINVAL, "it needs one \"dtype\", a string");
	return dtype_set(entry->tensor, name);
}

static bool read_naturals(const json_t *array, uint64_t *numbers)
{
	for (size_t i = 0; i < json_array_size(array); i++) {
		const json_t *item = json_array_get(array, i);

		if (!json_is_integer(item) || json_integer_value(item) < 0)
			return false;
		numbers[i] = json_integer_value(item);
	}
	return json_is_array(array);
}

static int set_shape(struct header_entry *entry, const json_t *value)
{
	struct cumoor_tensor *tensor = entry->tensor;
	uint64_t *shape;

	if (tensor->shape)
		return fail(-EINVAL, "it has two shapes");
	tensor->dims = json_array_size(value);
	tensor->shape = shape = calloc(tensor->dims + 1, sizeof(*shape));
	if (!shape)
		return fail_no_memory();
	return read_naturals(value, shape) ? 0 : fail(-EINVAL, "its shape is not a list of sizes");
}

static int set_offsets(struct header_entry *entry, const json_t *value)
{
	uint64_t range[2] = { 0 };

	if (entry->has_offsets || json_array_size(value) != 2 || !read_naturals(value, range))
		return fail(-EINVAL, "it needs one \"data_offsets\", a list of two offsets");
	if (range[1] < range[0])
		return fail(-EINVAL, "its offsets run backwards, from %s to %s", COUNT(range[0]),
			    COUNT(range[1]));
	entry->has_offsets = true;
	entry->tensor->offset = range[0];
	entry->tensor->bytes = range[1] - range[0];
	return 0;
}

static const struct {
	const char *name;
	int (*set)(struct header_entry *entry, const json_t *value);
} fields[] = { { "dtype", set_dtype }, { "shape", set_shape }, { "data_offsets", set_offsets } };

static int read_field(struct json_cursor *cursor, const char *key, void *data)
{
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		json_t *value;
		int err;

		if (strcmp(key, fields[i].name) != 0)
			continue;
		err = json_take(cursor, &value);
		if (!err)
			err = fields[i].set(data, value);
		json_decref(value);
		return err;
	}
	return json_skip(cursor);
}

/* The reference implementation also reads the three fields as a list. */
static int read_field_list(struct json_cursor *cursor, struct header_entry *entry)
{
	json_t *list;
	int err = json_take(cursor, &list);

	if (!err && json_array_size(list) != ARRAY_SIZE(fields))
		err = fail(-EINVAL, "its entry is not an object");
	for (size_t i = 0; i < ARRAY_SIZE(fields) && !err; i++)
		err = fields[i].set(entry, json_array_get(list, i));
	json_decref(list);
	return err;
}

static int read_tensor(struct json_cursor *cursor, const char *name, struct shard *shard)
{
	struct header_entry entry = { 0 };
	int err = entries_grow(&shard->tensors, &shard->room, shard->count);

	if (err)
		return err;
	entry.tensor = &shard->tensors[shard->count++];
	/* Until the entries are sorted, fd holds their order in the header. */
	*entry.tensor = (struct cumoor_tensor){ .name = strdup(name), .fd = (int)shard->count };
	if (!entry.tensor->name)
		return fail_no_memory();
	if (json_peek(cursor) == '{')
		err = json_walk(cursor, read_field, &entry);
	else
		err = read_field_list(cursor, &entry);
	if (!err && !(entry.tensor->dtype && entry.tensor->shape && entry.has_offsets))
		err = fail(-EINVAL, "it needs \"dtype\", \"shape\" and \"data_offsets\"");
	return err ? fail_within(err, "tensor \"%.200s\"", name) : 0;
}

static int read_metadatum(struct json_cursor *cursor, const char *key, void *data)
{
	struct shard *shard = data;
	struct metadata *item;
	int err = entries_grow(&shard->metadata, &shard->metadata_room, shard->metadata_count);

	if (err)
		return err;
	item = &shard->metadata[shard->metadata_count++];
	*item = (struct metadata){ .key = strdup(key) };
	return item->key ? json_take_string(cursor, "the value in __metadata__", &item->value)
			 : fail_no_memory();
}

static int read_member(struct json_cursor *cursor, const char *key, void *data)
{
	if (strcmp(key, "__metadata__") != 0)
		return read_tensor(cursor, key, data);
	if (json_peek(cursor) == 'n')
		return json_skip(cursor);
	return json_walk(cursor, read_metadatum, data);
}

void tensor_free(const struct cumoor_tensor *tensor)
{
	free((void *)tensor->name);
	free((void *)tensor->shape);
}

static int by_name_then_position(const void *left, const void *right)
{
	const struct cumoor_tensor *a = left, *b = right;
	int sign = strcmp(a->name, b->name);

	return sign ? sign : compare_u64(a->fd, b->fd);
}

static int by_offset(const void *left, const void *right)
{
	const struct cumoor_tensor *a = left, *b = right;

	if (a->offset != b->offset)
		return compare_u64(a->offset, b->offset);
	return a->bytes != b->bytes ? compare_u64(a->bytes, b->bytes) : compare_u64(a->fd, b->fd);
}

/* Of entries with one name the last counts, as in the reference implementation. */
static void sort_tensors(struct shard *shard)
{
	struct cumoor_tensor *tensors = shard->tensors;
	size_t kept = 0;

	if (!shard->count)
		return;
	qsort(tensors, shard->count, sizeof(*tensors), by_name_then_position);
	for (size_t i = 0; i < shard->count; i++) {
		if (i + 1 < shard->count && !strcmp(tensors[i].name, tensors[i + 1].name))
			tensor_free(&tensors[i]);
		else
			tensors[kept++] = tensors[i];
	}
	shard->count = kept;
	metadata_restore_complex(shard);
	qsort(tensors, shard->count, sizeof(*tensors), by_offset);
}

static int check_shape(const struct cumoor_tensor *tensor)
{
	uint64_t bytes;
	int err = tensor_measure(tensor, &bytes);

	if (!err && bytes != tensor->bytes)
		return fail(-EINVAL,
			    "needs %s bytes by its shape and dtype, but its offsets give it %s",
			    COUNT(bytes), COUNT(tensor->bytes));
	return err;
}

static int check_place(const struct cumoor_tensor *tensor, const struct cumoor_tensor *before,
		       uint64_t expected, uint64_t file_size)
{
	if (before && tensor->offset < expected)
		return fail(-EINVAL, "overlaps tensor \"%.200s\" at byte %s", before->name,
			    COUNT(tensor->offset));
	if (tensor->offset + tensor->bytes > file_size)
		return fail(-ENODATA, "ends at byte %s but the file has %s" INCOMPLETE,
			    COUNT(tensor->offset + tensor->bytes), COUNT(file_size));
	if (tensor->offset > expected)
		return fail(-EINVAL, "follows a gap of %s bytes, which the format forbids",
			    COUNT(tensor->offset - expected));
	return 0;
}

static int check_tensors(struct shard *shard, uint64_t data_start)
{
	uint64_t expected = data_start;

	for (size_t i = 0; i < shard->count; i++) {
		struct cumoor_tensor *tensor = &shard->tensors[i];
		int err = check_shape(tensor);

		tensor->struct_size = sizeof(*tensor);
		tensor->file = shard->file.path;
		tensor->fd = shard->file.fd;
		tensor->offset += data_start;
		if (!err)
			err = check_place(tensor, i ? tensor - 1 : NULL, expected,
					  shard->file.size);
		if (err)
			return fail(err, "tensor \"%.200s\" %s", tensor->name, cumoor_error());
		expected += tensor->bytes;
	}
	if (expected != shard->file.size)
		return fail(-EINVAL, "%s bytes follow the last tensor, which the format forbids",
			    COUNT(shard->file.size - expected));
	return 0;
}

static int header_length(const struct model_file *file, uint64_t *length)
{
	size_t size = min_u64(file->size, HEAD_BYTES);
	autofree char *head = NULL;
	int err = model_file_read(file, 0, size, &head);
	bool plausible;

	if (err)
		return err;
	*length = 0;
	memcpy(length, head, min_u64(size, LENGTH_BYTES));
	*length = le64toh(*length);
	if (*length <= MAX_JSON_BYTES && LENGTH_BYTES + *length <= file->size)
		return 0;
	/* A header of 0x280 bytes, say, begins like a pickle, but goes on like JSON. */
	plausible = size > LENGTH_BYTES && *length <= MAX_JSON_BYTES && head[LENGTH_BYTES] == '{';
	if (!plausible && model_file_refuse_foreign(head, size))
		return -EINVAL;
	if (size < LENGTH_BYTES)
		return fail(-ENODATA, "it has only %zu bytes" INCOMPLETE, size);
	if (*length > MAX_JSON_BYTES)
		return fail(-EINVAL,
			    "its header claims %s bytes, over the limit of 100 MB: it may "
			    "not be a safetensors file",
			    COUNT(*length));
	return fail(-ENODATA, "its header ends at byte %s but the file has %s" INCOMPLETE,
		    COUNT(LENGTH_BYTES + *length), COUNT(file->size));
}

/* A model may be opened before the program has configured anything, so this fixes no setting. */
static int checksums_are_wanted(bool *wanted)
{
	int err = settings_load_for(FOR_A_LOOK);

	settings_lock();
	*wanted = err || settings.checksums;
	settings_unlock();
	return err == -ENOMEM ? err : 0;
}

static int header_parse(struct shard *shard, const char *text, uint64_t length, bool checked)
{
	int err = json_walk_text(text, length, read_member, shard);

	if (err)
		return fail_within(err, "in the header");
	sort_tensors(shard);
	return check_tensors(shard, LENGTH_BYTES + length)
		       ?: metadata_take_checksums(shard, checked);
}

static int shard_parse(struct shard *shard, bool indexed)
{
	autofree char *text = NULL;
	enum seal_state seal;
	bool wanted = false;
	uint64_t length;
	int err = header_length(&shard->file, &length);

	if (!err)
		err = model_file_read(&shard->file, LENGTH_BYTES, length, &text);
	if (err)
		return err;
	shard->sealed = seal_is_present(text, length);
	err = shard->sealed ? checksums_are_wanted(&wanted) : 0;
	if (err)
		return err;
	seal = wanted ? seal_check(text, length) : SEAL_WHOLE;
	shard->renamed = seal == SEAL_RENAMED;
	if (seal == SEAL_BROKEN || (shard->renamed && !indexed))
		return seal_fail_damaged();
	err = header_parse(shard, text, length, wanted);
	return err && err != -ENOMEM && shard->renamed ? seal_fail_damaged() : err;
}

int shard_open(struct shard *shard, const char *path)
{
	int err;

	*shard = (struct shard){ 0 };
	err = model_file_open(&shard->file, path);
	if (!err)
		err = shard_parse(shard, false);
	return err ? fail_within(err, "%s", path) : 0;
}

int shard_read(struct shard *shard, bool indexed)
{
	struct model_file *file = &shard->file;
	int err = model_file_take_version(file), stale;

	if (err)
		return fail_within(err, "%s", file->path);
	err = shard_parse(shard, indexed);
	/* A rewrite would explain any fault in the header. */
	stale = model_file_check_version(file->fd, file->path);
	if (stale)
		return stale;
	return err ? fail_within(err, "%s", file->path) : 0;
}

void shard_close(struct shard *shard)
{
	for (size_t i = 0; i < shard->count; i++)
		tensor_free(&shard->tensors[i]);
	for (size_t i = 0; i < shard->metadata_count; i++) {
		free(shard->metadata[i].key);
		free(shard->metadata[i].value);
	}
	free(shard->tensors);
	free(shard->metadata);
	model_file_close(&shard->file);
}
