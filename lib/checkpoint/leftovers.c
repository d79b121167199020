// SPDX-License-Identifier: MIT
#include "checkpoint/leftovers.h"

#include <string.h>

#include "checkpoint/prune.h"
#include "checkpoint/transaction.h"
#include "sys/containers/array.h"
#include "sys/error.h"

struct rank_draft {
	struct rank_info info;
	bool finished;
	uint64_t started_ns;
};

struct rank_drafts {
	const struct draft *draft;
	struct rank_draft *items; /* those of one save are together */
	size_t count, room;
	bool incomplete;
};

/* The drafts of one save. */
struct group {
	const struct rank_draft *first, *end;
};

static bool is_finished(const char *name)
{
	return !strncmp(name, RANK_PREFIX, strlen(RANK_PREFIX));
}

static void drop_if_older(const char *home, const char *name, void *data)
{
	struct path path = path_format("%s/%s", home, name);
	uint64_t started_ns;

	if (!is_finished(name))
		return;
	started_ns = draft_started(path.s);
	if (started_ns ? started_ns < *(const uint64_t *)data : errno == ENOENT)
		draft_remove(path.s);
}

void leftovers_drop_older(const struct draft *draft, uint64_t started_ns)
{
	folder_walk(draft->home.s, drop_if_older, &started_ns);
}

/* What the names of one save's drafts share: "RANKS.STAMP". Empty for a draft of no rank. */
static const char *save_of(const char *name)
{
	const char *of = strstr(name, "-of-");

	return of ? of + strlen("-of-") : "";
}

static void note_rank_draft(const char *home, const char *name, void *data)
{
	struct path path = path_format("%s/%s", home, name);
	struct rank_draft one = { .finished = is_finished(name) };
	struct rank_drafts *all = data;
	int err = rank_info_read(&one.info, path.s);
	const char *save;

	one.started_ns = draft_started(path.s);
	if (one.finished)
		memccpy(one.info.name, name, '\0', sizeof(one.info.name));
	save = save_of(one.info.name);
	if (!*save || !strcmp(save, save_of(all->draft->rank_name.s)))
		return;
	if (err == -EIO || err == -ENOMEM || err == -EMFILE ||
	    array_grow(&all->items, &all->room, all->count))
		all->incomplete = true;
	else
		all->items[all->count++] = one;
}

static int by_save(const void *left, const void *right)
{
	const struct rank_draft *a = left, *b = right;

	return strcmp(save_of(a->info.name), save_of(b->info.name));
}

/* Of all saves but @draft's own. It is empty if one of them could not be read. */
static struct rank_drafts rank_drafts_read(const struct draft *draft)
{
	struct rank_drafts all = { .draft = draft };

	if (!folder_walk(draft->home.s, note_rank_draft, &all) || all.incomplete)
		all.count = 0;
	if (all.count)
		qsort(all.items, all.count, sizeof(*all.items), by_save);
	return all;
}

/* @group starts zeroed. */
static bool group_next(const struct rank_drafts *all, struct group *group)
{
	if (!all->count || group->end == all->items + all->count)
		return false;
	group->first = group->end = group->end ? group->end : all->items;
	while (group->end < all->items + all->count && !by_save(group->first, group->end))
		group->end++;
	return true;
}

/* A job that overlaps its saves has a process here: the one that asks. */
static bool group_is_running(struct group group)
{
	for (const struct rank_draft *one = group.first; one < group.end; one++)
		if (rank_info_writer_lives(&one->info))
			return true;
	return false;
}

static bool group_is_whole(struct group group)
{
	return group.end - group.first >= strtol(save_of(group.first->info.name), NULL, 10);
}

static void group_drop(const struct draft *draft, struct group group)
{
	for (const struct rank_draft *one = group.first; one != group.end; one++)
		if (one->finished)
			draft_remove(PATH("%s/%s", draft->home.s, one->info.name));
}

/* All but the newest, which may yet be committed by hand, or be from a job on other machines. */
static void drop_earlier_jobs(const struct draft *draft, const struct rank_info *own)
{
	struct group group = { 0 }, newest = { 0 };
	struct rank_drafts all;

	if (!*own->run)
		return;
	all = rank_drafts_read(draft);
	while (group_next(&all, &group)) {
		bool is_newer = !newest.first || group.first->started_ns > newest.first->started_ns;

		if (!rank_info_runs_differ(&group.first->info, own) || group_is_running(group))
			continue;
		group_drop(draft, is_newer ? newest : group);
		newest = is_newer ? group : newest;
	}
	free(all.items);
}

/* All but the save that @draft is part of, and whole ones of running jobs. */
static void drop_all_unused(const struct draft *draft)
{
	struct rank_drafts all = rank_drafts_read(draft);
	struct group group = { 0 };

	while (group_next(&all, &group))
		if (!group_is_whole(group) || !group_is_running(group))
			group_drop(draft, group);
	free(all.items);
}

void leftovers_tidy(struct draft *draft, const struct rank_info *own)
{
	struct transaction tx = { .draft = draft };

	transaction_lock(&tx);
	if (own) {
		drafts_sweep(draft, false);
		drop_earlier_jobs(draft, own);
	}
	prune_shards(draft->folder.s);
	transaction_end(&tx, 0);
}

/* Ranks find the disk full together. The lock makes the others wait until one has cleared it. */
bool leftovers_make_room(struct draft *draft, int err)
{
	struct transaction tx = { .draft = draft };
	struct error_text cause;

	if ((err != -ENOSPC && err != -EDQUOT) || draft->last_try)
		return false;
	draft->last_try = true;
	error_save(&cause);
	transaction_lock(&tx);
	drafts_sweep(draft, true);
	drop_all_unused(draft);
	prune_shards(draft->folder.s);
	transaction_end(&tx, 0);
	disposal_wait(draft->folder.s);
	error_restore(&cause);
	return true;
}

int draft_open_making_room(struct draft *draft, const char *folder)
{
	int err;

	do
		err = draft_open(draft, folder);
	while (leftovers_make_room(draft, err));
	return err;
}
