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
	struct paths doomed; /* a name that is spared becomes NULL */
	size_t spared;
	bool unsure;
};

static void note_shard(const char *folder, const char *name, void *data)
{
	struct pruning *pruning = data;
	struct paths *doomed = &pruning->doomed;
	struct draft_id id;

	if (shard_name_parse(name, &id) &&
	    !array_grow_bytes(&doomed->items, &doomed->room, doomed->count, sizeof(char *)))
		doomed->items[doomed->count++] = strdup(name);
}

static void spare(struct pruning *pruning, size_t i)
{
	free(pruning->doomed.items[i]);
	pruning->doomed.items[i] = NULL;
	pruning->spared++;
}

static void note_draft(const char *home, const char *name, void *data)
{
	struct pruning *pruning = data;
	struct paths *doomed = &pruning->doomed;
	struct draft_id id;

	if (!strncmp(name, RANK_PREFIX, strlen(RANK_PREFIX)))
		return;
	for (size_t i = 0; i < doomed->count; i++)
		if (doomed->items[i] && shard_name_parse(doomed->items[i], &id) &&
		    !strncmp(name, id.s, ID_DIGITS))
			spare(pruning, i);
}

static void spare_owned(struct pruning *pruning, const char *folder, uid_t owner)
{
	const struct paths *doomed = &pruning->doomed;
	struct stat st;

	for (size_t i = 0; i < doomed->count; i++)
		if (doomed->items[i] &&
		    (lstat(PATH("%s/%s", folder, doomed->items[i]), &st) || st.st_uid == owner))
			spare(pruning, i);
}

/* A home that its user's umask has closed to us may hold the draft of any shard of theirs. */
static void note_home(const char *folder, const char *name, void *data)
{
	struct pruning *pruning = data;
	struct path home;
	struct stat st;

	if (strncmp(name, HOME_PREFIX, strlen(HOME_PREFIX)) != 0)
		return;
	home = path_format("%s/%s", folder, name);
	if (folder_walk(home.s, note_draft, pruning) || errno == ENOENT || errno == ENOTDIR)
		return;
	if (errno == EACCES && !lstat(home.s, &st))
		spare_owned(pruning, folder, st.st_uid);
	else
		pruning->unsure = true;
}

/* Doom our shards, but for those of saves that may be under way. */
static void find_settled(struct pruning *pruning, const char *folder)
{
	if (!folder_walk(folder, note_shard, pruning) ||
	    (pruning->doomed.count && !folder_walk(folder, note_home, pruning)))
		pruning->unsure = true;
}

/* Without the lock, a save of shards may have removed the single file, or be about to. */
static bool single_file_stays(const char *folder)
{
	struct pruning pruning = { 0 };
	struct stat st;

	find_settled(&pruning, folder);
	paths_free(&pruning.doomed);
	return !pruning.unsure && !pruning.spared && !lstat(PATH("%s/" SINGLE_NAME, folder), &st);
}

void prune_index(const struct draft *draft)
{
	struct path path = path_format("%s/" INDEX_NAME, draft->folder.s);
	struct index index;
	bool ours = !index_read(&index, path.s);

	for (size_t i = 0; i < index.count && ours; i++)
		ours = shard_name_parse(index.entries[i].file, &(struct draft_id){ 0 });
	index_free(&index);
	if (ours && single_file_stays(draft->folder.s))
		unlink(path.s);
}

static void spare_named(struct pruning *pruning, const char *file)
{
	const struct paths *doomed = &pruning->doomed;
	const char *slash = strrchr(file, '/');

	for (size_t i = 0; i < doomed->count; i++) {
		if (doomed->items[i] && !strcmp(doomed->items[i], slash ? slash + 1 : file))
			spare(pruning, i);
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
			spare_named(pruning, index.entries[i].file);
	index_free(&index);
}

/*
 * A draft outlasts its commit, and the indexes are read after the drafts. So even without the
 * folder's lock, no shard is taken from under another save.
 */
void prune_shards(const struct draft *draft)
{
	struct pruning pruning = { 0 };

	find_settled(&pruning, draft->folder.s);
	/* The save that left the index may have died before that was durable. */
	if (pruning.spared < pruning.doomed.count &&
	    folder_walk(draft->folder.s, note_index, &pruning) && !pruning.unsure &&
	    !folder_sync(draft->folder.s))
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
