// SPDX-License-Identifier: MIT
#include "checkpoint/prune.h"

#include <string.h>
#include <unistd.h>

#include "checkpoint/draft.h"
#include "cumoor.h"
#include "sys/containers/map.h"
#include "sys/error.h"
#include "sys/log.h"

struct pruning {
	const char *folder;
	const struct name_list *replaced;
	struct disposal **disposal; /* NULL if the room is wanted at once */
	struct name_list found;	    /* the shards that might go */
	struct name_list bins;	    /* likewise */
	struct name_list drafts;    /* the IDs of saves that may be under way */
	struct map closed;	    /* 1 + the ID of each user whose drafts we cannot see */
	struct name_list named;	    /* by an index */
	struct path unreadable;	    /* the newest index that is so, or nothing */
	uint64_t unreadable_ns;	    /* when that last changed */
	struct error_text doubt;    /* why no shard at all can go, or nothing */
};

static void note_doubt(struct pruning *pruning, const char *path, int err)
{
	error_set_errno(err, "cannot read %s", path);
	error_save(&pruning->doubt);
}

static void note_shard(const char *folder, const char *name, void *data)
{
	struct pruning *pruning = data;

	if (shard_name_parse(name, &(struct draft_id){ 0 }) ||
	    (previous_is_foreign(name) && name_list_has(pruning->replaced, name)))
		name_list_add(&pruning->found, name);
	else if (!strncmp(name, BIN_PREFIX, strlen(BIN_PREFIX)))
		name_list_add(&pruning->bins, name);
}

static void note_draft(const char *home, const char *name, void *data)
{
	struct pruning *pruning = data;
	struct draft_id id;

	if (draft_name_parse(name, &id))
		name_list_add(&pruning->drafts, id.s);
}

/* A home that its user's umask has closed to us may hold the draft of any shard of theirs. */
static void note_home(const char *folder, const char *name, void *data)
{
	struct pruning *pruning = data;
	struct path home;
	struct stat st;

	if (!is_home_name(name))
		return;
	home = path_format("%s/%s", folder, name);
	if (folder_walk(home.s, note_draft, pruning) || errno == ENOENT || errno == ENOTDIR)
		return;
	if (errno == EACCES && !lstat(home.s, &st) && !map_reserve(&pruning->closed, 1))
		map_put(&pruning->closed, st.st_uid + 1ULL, 0);
	else
		note_doubt(pruning, home.s, last_errno());
}

/* It counts from the last change of its name or, if it is a link, of what that leads to. */
static void note_unreadable(struct pruning *pruning, const char *path)
{
	struct stat link, file;
	uint64_t ns;
	int err = lstat(path, &link) ? last_errno() : path_examine(path, true, &file);

	if (err) {
		note_doubt(pruning, path, err);
		return;
	}
	ns = max_u64(time_ns(&link.st_ctim), file.st_mode ? time_ns(&file.st_ctim) : 0);
	if (ns >= pruning->unreadable_ns) {
		pruning->unreadable = path_format("%s", path);
		pruning->unreadable_ns = ns;
	}
}

static void note_index(const char *folder, const char *name, void *data)
{
	struct pruning *pruning = data;
	struct path path;
	int err;

	if (*name == '.' || !is_variant_index(name))
		return;
	path = path_format("%s/%s", folder, name);
	err = shards_of_index(&pruning->named, path.s);
	if (index_is_unreadable(err))
		note_unreadable(pruning, path.s);
	else if (err)
		note_doubt(pruning, path.s, err);
}

/* An index may reach a shard through a link to its own folder. */
static void add_last_components(struct name_list *set)
{
	for (size_t i = 0, count = set->count; i < count; i++)
		if (strchr(set->items[i], '/'))
			name_list_add(set, strrchr(set->items[i], '/') + 1);
}

/*
 * A draft outlasts the renames of its commit, and the indexes are read after the drafts. So even
 * without the folder's lock, no shard is taken from under another save.
 */
static void survey(struct pruning *pruning)
{
	const char *folder = pruning->folder;

	if (!folder_walk(folder, note_shard, pruning) ||
	    (pruning->found.count + pruning->bins.count &&
	     (!folder_walk(folder, note_home, pruning) ||
	      !folder_walk(folder, note_index, pruning))))
		note_doubt(pruning, folder, last_errno());
	add_last_components(&pruning->named);
	if (name_list_sort(&pruning->found) || name_list_sort(&pruning->drafts) ||
	    name_list_sort(&pruning->named))
		note_doubt(pruning, folder, -ENOMEM);
}

static bool is_needed(const struct pruning *pruning, const char *name)
{
	struct draft_id id;

	return name_list_has(&pruning->named, name) ||
	       (shard_name_parse(name, &id) && name_list_has(&pruning->drafts, id.s));
}

/* An index that cannot be read may name any shard, but not one that was made after it. */
static int shard_remove(const struct pruning *pruning, const char *name)
{
	struct path path = path_format("%s/%s", pruning->folder, name);
	struct stat st;
	int err = path_examine(path.s, false, &st);

	if (err || !st.st_mode || S_ISDIR(st.st_mode))
		return err;
	if (map_get(&pruning->closed, st.st_uid + 1ULL) != NONE)
		return fail(-EBUSY, "user %u may be saving there", st.st_uid);
	if (*pruning->unreadable.s && (!name_list_has(pruning->replaced, name) ||
				       time_ns(&st.st_mtim) <= pruning->unreadable_ns))
		return fail(-EBUSY, "%s cannot be read, and may name them: mend or remove it",
			    pruning->unreadable.s);
	if (pruning->disposal)
		disposal_add(pruning->disposal, pruning->folder, path.s);
	return unlink(path.s) && errno != ENOENT ? fail_last_errno("cannot remove %s", name) : 0;
}

static int remove_unneeded(const struct pruning *pruning)
{
	bool synced = false;
	int result = 0;

	for (size_t i = 0; i < pruning->found.count; i++) {
		int err;

		if (is_needed(pruning, pruning->found.items[i]))
			continue;
		/* The save that left the index may not have made that durable. */
		err = synced ? 0 : folder_sync(pruning->folder);
		if (err)
			return err;
		synced = true;
		err = shard_remove(pruning, pruning->found.items[i]);
		result = err ? err : result;
	}
	return result;
}

static void remove_dead_bins(const struct pruning *pruning)
{
	for (size_t i = 0; i < pruning->bins.count; i++)
		if (!name_list_has(&pruning->drafts, pruning->bins.items[i] + strlen(BIN_PREFIX)))
			draft_remove(PATH("%s/%s", pruning->folder, pruning->bins.items[i]));
}

static int prune(const char *folder, const struct name_list *replaced, struct disposal **disposal)
{
	struct pruning pruning = { .folder = folder, .replaced = replaced, .disposal = disposal };
	int err;

	survey(&pruning);
	if (!*pruning.doubt.s)
		remove_dead_bins(&pruning);
	err = *pruning.doubt.s ? fail(-EIO, "%s", pruning.doubt.s) : remove_unneeded(&pruning);
	name_list_free(&pruning.found);
	name_list_free(&pruning.bins);
	name_list_free(&pruning.drafts);
	name_list_free(&pruning.named);
	map_free(&pruning.closed);
	return err;
}

void prune_shards(const char *folder)
{
	prune(folder, &(struct name_list){ 0 }, NULL);
}

void prune_previous(const struct previous *previous, struct disposal **disposal)
{
	int err = prune(previous->folder, &previous->shards, disposal);

	if (!err && previous->shards.count)
		unlink(previous->old_index.s);
	else if (err)
		log_message("old shards stay in %s: %s", previous->folder, cumoor_error());
}
