// SPDX-License-Identifier: MIT
#include "safetensors/caching.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "safetensors/index.h"
#include "safetensors/series.h"
#include "stage/cache/admission.h"
#include "stage/cache/footprint.h"

#define USUAL_INDEX "model.safetensors.index.json"

struct full_path {
	char s[PATH_MAX];
};

static struct full_path beside(const char *path, const char *name)
{
	struct full_path other;

	snprintf(other.s, sizeof(other.s), "%.*s%s", (int)(basename(path) - path), path, name);
	return other;
}

/* The size of all the files of @index, if the one at @path is among them; otherwise 0. */
static uint64_t indexed_bytes(const struct index *index, const char *path)
{
	uint64_t bytes = 0;
	bool among = false;

	for (size_t i = 0; i < index->count; i++) {
		const char *name = index->entries[i].file;
		struct stat st;

		if (i && !strcmp(name, index->entries[i - 1].file))
			continue;
		among |= !strcmp(name, basename(path));
		bytes += stat(beside(path, name).s, &st) ? 0 : st.st_size;
	}
	return among ? bytes : 0;
}

/* Many programs open one shard at a time. Where its name shows no series, an index may. */
static uint64_t bytes_by_index(const char *path)
{
	struct full_path index_path = beside(path, USUAL_INDEX);
	struct error_text before;
	struct index index;
	uint64_t bytes;

	if (is_numbered(basename(path)) || access(index_path.s, R_OK))
		return 0;
	error_save(&before);
	bytes = index_read(&index, index_path.s) ? 0 : indexed_bytes(&index, path);
	index_free(&index);
	error_restore(&before);
	return bytes;
}

void caching_decide(struct shard *shards, size_t count, const char *path)
{
	uint64_t bytes = 0;
	bool fits;

	for (size_t i = 0; i < count; i++)
		bytes += shards[i].file.size;
	if (!strcmp(shards->file.path, path))
		bytes = max_u64(bytes, bytes_by_index(path));
	fits = footprint_fits(shards->file.path, bytes);
	for (size_t i = 0; i < count; i++)
		shards[i].file.admission = admission_hold(shards[i].file.fd, fits);
}
