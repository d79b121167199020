// SPDX-License-Identifier: MIT
#include "checkpoint/ranks.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/commit.h"
#include "checkpoint/leftovers.h"
#include "cumoor.h"
#include "sys/error.h"

#define MAX_STAMP 200
#define MAX_RANKS (1 << 20)

int rank_draft_name(const char *stamp, unsigned int rank, unsigned int ranks, struct path *name)
{
	if (rank >= ranks || ranks > MAX_RANKS)
		return fail(-EINVAL, "there is no rank %u among %u", rank, ranks);
	if (!stamp || !*stamp || strlen(stamp) > MAX_STAMP || strchr(stamp, '/'))
		return fail(-EINVAL, "ranks need a stamp of 1 to %d bytes, with no '/'", MAX_STAMP);
	*name = path_format(RANK_PREFIX "%u-of-%u.%s", rank, ranks, stamp);
	return 0;
}

int rank_begin(struct draft *draft, size_t count, unsigned int rank, unsigned int ranks)
{
	struct rank_info info;
	int err;

	draft_remove(PATH("%s/%s", draft->home.s, draft->rank_name.s));
	rank_info_make(&info, draft->rank_name.s, count, ranks);
	if (!rank)
		leftovers_tidy(draft, &info);
	do
		err = rank_info_write(draft, &info);
	while (leftovers_make_room(draft, err));
	return err;
}

int rank_finish(const struct draft *draft)
{
	struct path finished = path_format("%s/%s", draft->home.s, draft->rank_name.s);
	int err;

	if (fsync(draft->owner_fd))
		return fail_last_errno("cannot make %s durable", draft->path.s);
	err = folder_sync(draft->path.s);
	if (err)
		return err;
	draft_remove(finished.s);
	if (rename(draft->path.s, finished.s))
		return fail_last_errno("cannot rename the draft to %s", finished.s);
	err = folder_sync(draft->home.s);
	if (!err)
		err = folder_sync(draft->folder.s);
	if (err)
		draft_remove(finished.s);
	return err;
}

static int part_read(struct contribution *part, struct rank_info *info)
{
	int err = rank_info_read(info, part->path);

	part->count = strtoul(info->shards, NULL, 10);
	return err || part->count ? err : fail(-EINVAL, "%s is damaged", part->path);
}

static int parts_find(const struct draft *draft, const char *stamp, struct contribution *parts,
		      unsigned int ranks)
{
	unsigned int missing = 0, first = 0;

	for (unsigned int rank = ranks; rank--;) {
		struct path name;

		if (rank_draft_name(stamp, rank, ranks, &name))
			return -EINVAL;
		parts[rank].path = strdup(PATH("%s/%s", draft->home.s, name.s));
		if (!parts[rank].path)
			return fail_no_memory();
		errno = ENOENT;
		if (draft_started(parts[rank].path))
			continue;
		if (errno != ENOENT && errno != ESTALE)
			return fail_last_errno("cannot examine %s", parts[rank].path);
		missing++;
		first = rank;
	}
	if (missing == ranks)
		return fail(-ENOENT,
			    "none of %u ranks has a save \"%s\" waiting: the stamp or the count "
			    "differs, or this or a later one is committed already",
			    ranks, stamp);
	if (missing)
		return fail(-ENOENT, "rank %u has not saved \"%s\": %u of %u ranks are missing",
			    first, stamp, missing, ranks);
	return 0;
}

static int parts_check(struct contribution *parts, unsigned int ranks)
{
	struct rank_info first, other;
	int err = part_read(&parts[0], &first);

	for (unsigned int rank = 1; rank < ranks && !err; rank++) {
		err = part_read(&parts[rank], &other);
		if (!err && rank_info_runs_differ(&first, &other))
			return fail(
				-ESTALE,
				"rank 0 saved in %s, but rank %u in %s: save on all ranks again",
				first.run, rank, other.run);
	}
	return err;
}

static int commit_ranks(struct draft *draft, const char *stamp, unsigned int ranks)
{
	struct contribution *parts = calloc(ranks, sizeof(*parts));
	struct transaction tx = { .draft = draft };
	int err;

	if (!parts)
		return fail_no_memory();
	transaction_lock(&tx);
	err = parts_find(draft, stamp, parts, ranks);
	if (!err)
		err = parts_check(parts, ranks);
	if (!err)
		err = commit_contributions(&tx, parts, ranks);
	for (unsigned int rank = 0; rank < ranks; rank++) {
		if (!err)
			draft_remove(parts[rank].path);
		free(parts[rank].path);
	}
	free(parts);
	return transaction_end(&tx, err);
}

int cumoor_save_commit(const char *folder, const char *stamp, unsigned int ranks)
{
	struct draft draft = { 0 };
	int err;

	if (!folder)
		return fail_null();
	err = rank_draft_name(stamp, 0, ranks, &draft.rank_name);
	if (!err)
		err = draft_open_making_room(&draft, folder);
	if (!err) {
		do
			err = commit_ranks(&draft, stamp, ranks);
		while (leftovers_make_room(&draft, err));
	}
	draft_close(&draft);
	return err ? fail_within(err, "cannot commit %s", folder) : 0;
}
