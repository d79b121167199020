// SPDX-License-Identifier: MIT
#include "model/prune.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "model/folder.h"
#include "model/fs.h"
#include "model/index.h"
#include "sys/array.h"

struct pruning {
	const struct draft *draft;
	struct paths doomed; /* a name that is spared becomes NULL */
	bool unsure;
};

void prune_index(const struct draft *draft)
{
	struct path path = path_format("%s/" INDEX_NAME, draft->folder.s);
	struct index index;
	bool ours = !index_read(&index, path.s);

	for (size_t i = 0; i < index.count && ours; i++)
		ours = shard_name_parse(index.entries[i].file, &(struct draft_id){ 0 });
	index_free(&index);
	if (ours)
		unlink(path.s);
}

static void note_shard(const char *folder, const char *name, void *data)
{
	struct pruning *pruning = data;
	struct paths *doomed = &pruning->doomed;
	struct draft_id id;

	if (shard_name_parse(name, &id) && !draft_exists(pruning->draft, &id) &&
	    !array_grow_bytes(&doomed->items, &doomed->room, doomed->count, sizeof(char *)))
		doomed->items[doomed->count++] = strdup(name);
}

static void spare(struct paths *doomed, const char *file)
{
	const char *slash = strrchr(file, '/');

	for (size_t i = 0; i < doomed->count; i++) {
		if (doomed->items[i] && !strcmp(doomed->items[i], slash ? slash + 1 : file)) {
			free(doomed->items[i]);
			doomed->items[i] = NULL;
		}
	}
}

static void note_index(const char *folder, const char *name, void *data)
{
	struct pruning *pruning = data;
	struct index index;

	if (*name == '.' || !has_suffix(name, INDEX))
		return;
	pruning->unsure |= index_read(&index, PATH("%s/%s", folder, name)) != 0;
	for (size_t i = 0; i < index.count && !pruning->unsure; i++)
		if (!i || strcmp(index.entries[i].file, index.entries[i - 1].file) != 0)
			spare(&pruning->doomed, index.entries[i].file);
	index_free(&index);
}

/*
 * A draft outlasts its commit, and the indexes are read after the drafts. So even without the
 * folder's lock, no shard is taken from under another save.
 */
void prune_shards(const struct draft *draft)
{
	struct pruning pruning = { .draft = draft };

	folder_walk(draft->folder.s, note_shard, &pruning);
	/* The save that left the index may have died before that was durable. */
	if (pruning.doomed.count && folder_walk(draft->folder.s, note_index, &pruning) &&
	    !pruning.unsure && !folder_sync(draft->folder.s))
		for (size_t i = 0; i < pruning.doomed.count; i++)
			if (pruning.doomed.items[i])
				unlink(PATH("%s/%s", draft->folder.s, pruning.doomed.items[i]));
	paths_free(&pruning.doomed);
}

static void remove_if_older(const char *home, const char *name, void *data)
{
	struct path path = path_format("%s/%s", home, name);
	uint64_t started_ns;

	if (strncmp(name, RANK_PREFIX, strlen(RANK_PREFIX)) != 0)
		return;
	started_ns = draft_started(path.s);
	if (started_ns ? started_ns < *(const uint64_t *)data : errno == ENOENT)
		draft_remove(path.s);
}

void prune_ranks(const struct draft *draft, uint64_t started_ns)
{
	folder_walk(draft->home.s, remove_if_older, &started_ns);
}
