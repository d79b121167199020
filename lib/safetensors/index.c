// SPDX-License-Identifier: MIT
#include "safetensors/index.h"

#include <string.h>

#include "safetensors/file.h"
#include "safetensors/json.h"
#include "sys/error.h"
#include "sys/size.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct index_reading {
	struct index *index;
	bool has_map;
};

/* An index comes with a download, and must not point at the user's other files. */
static bool stays_inside(const char *path)
{
	if (!*path || *path == '/')
		return false;
	for (const char *p = path; p; p = strchr(p + 1, '/')) {
		const char *name = *p == '/' ? p + 1 : p;

		if (!strncmp(name, "..", 2) && (!name[2] || name[2] == '/'))
			return false;
	}
	return true;
}

static int read_assignment(struct json_cursor *cursor, const char *tensor, void *data)
{
	struct index *index = data;
	struct assignment *entry;
	int err = entries_grow(&index->entries, &index->room, index->count);

	if (err)
		return err;
	entry = &index->entries[index->count++];
	*entry = (struct assignment){ .tensor = strdup(tensor) };
	if (!entry->tensor)
		return fail_no_memory();
	err = json_take_string(cursor, "the file name", &entry->file);
	if (!err && !stays_inside(entry->file))
		return fail(-EINVAL, "the shard \"%.200s\" is not inside the index's folder",
			    entry->file);
	return err;
}

static int read_member(struct json_cursor *cursor, const char *key, void *data)
{
	struct index_reading *reading = data;

	if (strcmp(key, "weight_map") != 0)
		return json_skip(cursor);
	reading->has_map = true;
	return json_walk(cursor, read_assignment, reading->index);
}

static int by_file_and_tensor(const void *left, const void *right)
{
	const struct assignment *a = left, *b = right;
	int sign = strcmp(a->file, b->file);

	return sign ? sign : strcmp(a->tensor, b->tensor);
}

static void sort_entries(struct index *index)
{
	struct assignment *entries = index->entries;
	size_t kept = 0;

	if (index->count)
		qsort(entries, index->count, sizeof(*entries), by_file_and_tensor);
	for (size_t i = 0; i < index->count; i++) {
		if (kept && !by_file_and_tensor(&entries[kept - 1], &entries[i])) {
			free(entries[i].tensor);
			free(entries[i].file);
		} else {
			entries[kept++] = entries[i];
		}
	}
	index->had_repeats = kept < index->count;
	index->count = kept;
}

static char *string_end(char *quote)
{
	char *p = quote + 1;

	while (*p && *p != '"')
		p += *p == '\\' && p[1] ? 2 : 1;
	return p;
}

/* Python writes these for a loss that has diverged, say. They are no JSON, and are not read. */
static void blank_non_numbers(char *text)
{
	static const char *const words[] = { "NaN", "Infinity", "-Infinity" };

	for (char *p = text; (p = strpbrk(p, "\"NI-")); p++) {
		if (*p == '"')
			p = string_end(p);
		if (!*p)
			return;
		for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
			size_t length = strlen(words[i]);

			if (strncmp(p, words[i], length) != 0)
				continue;
			memset(p, ' ', length);
			p[0] = '[';
			p[1] = ']';
		}
	}
}

static int index_parse(struct index *index, const struct model_file *file)
{
	struct index_reading reading = { .index = index };
	autofree char *text = NULL;
	size_t skipped;
	int err;

	if (file->size > MAX_JSON_BYTES)
		return fail(-EINVAL, "it has %s bytes, over the limit of 100 MB for an index",
			    COUNT(file->size));
	err = model_file_read(file, 0, file->size, &text);
	if (!err)
		err = model_file_refuse_foreign(text, file->size);
	if (err)
		return err;
	blank_non_numbers(text);
	skipped = strncmp(text, BYTE_ORDER_MARK, 3) ? 0 : 3;
	err = json_walk_text(text + skipped, file->size - skipped, read_member, &reading);
	if (!err && !reading.has_map)
		return fail(-EINVAL, "it has no \"weight_map\", so it is not a safetensors index");
	if (!err)
		sort_entries(index);
	return err;
}

int index_read(struct index *index, const char *path)
{
	struct model_file file;
	int err = model_file_open(&file, path);

	*index = (struct index){ 0 };
	if (!err)
		err = index_parse(index, &file);
	model_file_close(&file);
	return err ? fail_within(err, "%s", path) : 0;
}

void index_free(struct index *index)
{
	for (size_t i = 0; i < index->count; i++) {
		free(index->entries[i].tensor);
		free(index->entries[i].file);
	}
	free(index->entries);
}
