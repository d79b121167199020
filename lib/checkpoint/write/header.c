// SPDX-License-Identifier: MIT
#include "checkpoint/write/header.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "safetensors/dtype.h"
#include "safetensors/header.h"
#include "safetensors/json.h"
#include "safetensors/metadata.h"
#include "safetensors/seal.h"

#define DATA_ALIGN 8

static int by_text(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

int metadata_check(const char *const *metadata)
{
	autofree const char **keys = NULL;
	size_t count = 0;

	for (; metadata && metadata[2 * count]; count++)
		if (!metadata[2 * count + 1])
			return fail(-EINVAL, "the metadata key \"%.200s\" has no value",
				    metadata[2 * count]);
	keys = calloc(count + 1, sizeof(*keys));
	if (!keys)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++)
		keys[i] = metadata[2 * i];
	qsort(keys, count, sizeof(*keys), by_text);
	for (size_t i = 1; i < count; i++)
		if (!strcmp(keys[i - 1], keys[i]))
			return fail(-EINVAL, "there are two metadata keys called \"%.200s\"",
				    keys[i]);
	return 0;
}

static bool is_complex(const struct item *item)
{
	return item->tensor.bits == COMPLEX_BITS;
}

static int put_name(FILE *out, const char *text, const struct item *item)
{
	int err = json_put_string(out, text);

	return err ? fail_within(err, "the name of entry %zu", item->position) : 0;
}

static int put_complex(FILE *out, const struct item *item)
{
	char *key;
	int err;

	if (asprintf(&key, DTYPE_KEY "%s", item->tensor.name) < 0)
		return fail_no_memory();
	err = put_name(out, key, item);
	fputs(":\"" COMPLEX "\",", out);
	free(key);
	return err;
}

/* A program that copies another file's metadata must not bring that file's checksums along. */
static int put_programs_metadata(FILE *out, const char *const *metadata)
{
	for (size_t i = 0; metadata && metadata[i]; i++) {
		int err;

		if (metadata_key_is_own(metadata[round_down(i, 2)]))
			continue;
		fputc(i % 2 ? ':' : ',', out);
		err = json_put_string(out, metadata[i]);
		if (err)
			return fail_within(err, "metadata entry %zu", i / 2);
	}
	return 0;
}

static int check_entry_count(const struct item *items, size_t count, const char *const *metadata)
{
	size_t entries = 1;

	for (size_t i = 0; i < count; i++)
		entries += is_complex(&items[i]);
	for (size_t i = 0; metadata && metadata[i]; i += 2)
		entries++;
	if (entries > MAX_ENTRIES)
		return fail(-EINVAL, "the metadata has more than %s entries", COUNT(MAX_ENTRIES));
	return 0;
}

static int put_metadata(FILE *out, const struct item *items, size_t count,
			const char *const *metadata, uint64_t step)
{
	int err = check_entry_count(items, count, metadata);
	size_t checksums = 0;

	fputs("\"__metadata__\":{", out);
	/* transformers 4 takes a file that has no metadata, but not metadata that has no format. */
	if (!metadata || !*metadata)
		fputs("\"format\":\"pt\",", out);
	for (size_t i = 0; i < count && !err; i++) {
		checksums += seal_count(items[i].tensor.bytes, step);
		err = is_complex(&items[i]) ? put_complex(out, &items[i]) : 0;
	}
	seal_put(out, step, checksums);
	if (!err)
		err = put_programs_metadata(out, metadata);
	fputc('}', out);
	return err;
}

static int put_tensor(FILE *out, const struct item *item)
{
	const struct cumoor_tensor *tensor = &item->tensor;
	int err = put_name(out, tensor->name, item);

	fprintf(out, ":{\"dtype\":\"%s\",\"shape\":[",
		is_complex(item) ? COMPLEX_PART : tensor->dtype);
	for (size_t i = 0; i < tensor->dims; i++)
		fprintf(out, "%s%" PRIu64, i ? "," : "", tensor->shape[i]);
	if (is_complex(item))
		fputs(tensor->dims ? ",2" : "2", out);
	fprintf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", tensor->offset,
		tensor->offset + tensor->bytes);
	return err;
}

static int put_header(FILE *out, const struct item *items, size_t count,
		      const char *const *metadata, uint64_t step)
{
	int err;

	fprintf(out, "%*s{", LENGTH_BYTES, "");
	err = put_metadata(out, items, count, metadata, step);
	for (size_t i = 0; i < count && !err; i++) {
		fputc(',', out);
		err = put_tensor(out, &items[i]);
	}
	fputc('}', out);
	fprintf(out, "%*s", (int)(-ftello(out) & (DATA_ALIGN - 1)), "");
	return !err && ferror(out) ? fail_no_memory() : err;
}

int header_make(struct segment *header, const struct item *items, size_t count,
		const char *const *metadata, uint64_t step)
{
	uint64_t length;
	FILE *out;
	int err;

	*header = (struct segment){ .rows = 1, .host = true };
	out = open_memstream(&header->ptr, &header->size);
	err = out ? put_header(out, items, count, metadata, step) : fail_no_memory();
	if (out && (fclose(out) || !header->ptr) && !err)
		err = fail_no_memory();
	if (err)
		return err;
	if (header->size - LENGTH_BYTES > MAX_JSON_BYTES)
		return fail(-EINVAL,
			    "the header would have %s bytes, over the format's limit of 100 MB: "
			    "save in smaller shards",
			    COUNT(header->size - LENGTH_BYTES));
	length = htole64(header->size - LENGTH_BYTES);
	memcpy(header->ptr, &length, LENGTH_BYTES);
	return 0;
}
