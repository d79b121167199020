// SPDX-License-Identifier: MIT
/*
 * New shards have new names, so they replace nothing. They are durable before the index that names
 * them, and the old ones go after that. Some readers prefer a single file to its index and some the
 * index, so each is durable before the other goes, and a save is done only once that has gone.
 */
#include "checkpoint/commit.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/leftovers.h"
#include "checkpoint/prune.h"
#include "safetensors/header.h"
#include "safetensors/json.h"
#include "stage/io_file.h"
#include "sys/error.h"
#include "sys/size.h"

static int index_compose(const struct catalogue *catalogue, const struct draft_id *id, char **text,
			 size_t *size)
{
	FILE *out = open_memstream(text, size);
	bool whole = true;

	if (!out)
		return fail_no_memory();
	fprintf(out, "{\n  \"metadata\": {\n    \"total_size\": %" PRIu64 "\n  },\n",
		catalogue->bytes);
	fputs("  \"weight_map\": {", out);
	for (size_t i = 0; i < catalogue->count; i++) {
		fputs(i ? ",\n    " : "\n    ", out);
		whole &= !json_put_string(out, catalogue->tensors[i].tensor.name);
		fprintf(out, ": \"%s\"",
			shard_name(catalogue->tensors[i].shard + 1, catalogue->shard_count, id).s);
	}
	fputs("\n  }\n}\n", out);
	whole &= !ferror(out);
	if (fclose(out) || !whole || !*text)
		return fail_no_memory();
	if (*size > MAX_JSON_BYTES)
		return fail(-EINVAL, "the index would have %s bytes, over the limit of 100 MB",
			    COUNT(*size));
	return 0;
}

static int index_write(const struct draft *draft, const struct catalogue *catalogue)
{
	autofree char *text = NULL;
	size_t size = 0;
	int fd, err = index_compose(catalogue, &draft->id, &text, &size);

	if (!err)
		err = draft_create(draft, INDEX_NAME, &fd);
	if (err)
		return err;
	err = file_move(fd, IO_FILE_WRITE, (struct io_range){ .buffer = text, .end = size });
	if (!err)
		return draft_seal(fd);
	close(fd);
	return err;
}

static struct path draft_file_path(const struct draft_file *file, const struct contribution *parts)
{
	return path_format("%s/%zu", parts[file->rank].path, file->number);
}

static int install_shards(struct transaction *tx, const struct catalogue *catalogue,
			  const struct contribution *parts, const struct permissions *perms)
{
	const struct draft *draft = tx->draft;
	struct path index = path_format("%s/" INDEX_NAME, draft->path.s);
	int err = index_write(draft, catalogue);

	if (!err)
		err = permissions_give(perms, index.s);
	for (size_t i = 0; i < catalogue->shard_count && !err; i++)
		err = permissions_give(perms, draft_file_path(&catalogue->shards[i], parts).s);
	for (size_t i = 0; i < catalogue->shard_count && !err; i++)
		err = transaction_add(tx, draft_file_path(&catalogue->shards[i], parts).s,
				      shard_name(i + 1, catalogue->shard_count, &draft->id).s);
	return err ? err : transaction_commit(tx, index.s, INDEX_NAME, SINGLE_NAME);
}

int commit_contributions(struct transaction *tx, const struct contribution *parts, size_t ranks)
{
	const struct draft *draft = tx->draft;
	uint64_t started_ns = UINT64_MAX;
	struct catalogue catalogue = { 0 };
	struct previous previous;
	int err = previous_read(&previous, draft->folder.s, SINGLE_NAME);

	if (!err)
		err = catalogue_read(&catalogue, parts, ranks);
	if (!err) {
		previous_remember(&previous);
		err = install_shards(tx, &catalogue, parts, &previous.perms);
	}
	catalogue_free(&catalogue);
	if (err && !tx->visible)
		previous_forget(&previous);
	if (!err) {
		for (size_t rank = 0; rank < ranks; rank++)
			started_ns = min_u64(started_ns, draft_started(parts[rank].path));
		/* While it is there no shard of it goes, even if another save replaced them. */
		draft_remove(draft->path.s);
		prune_previous(&previous, &tx->disposal);
		leftovers_drop_older(draft, started_ns);
	}
	previous_free(&previous);
	return err;
}

int commit_shards(struct draft *draft, size_t count)
{
	struct contribution all = { draft->path.s, count };
	struct transaction tx = { .draft = draft };

	transaction_lock(&tx);
	return transaction_end(&tx, commit_contributions(&tx, &all, 1));
}

static int install_file(struct transaction *tx, const char *name, struct previous *previous)
{
	struct path file = path_format("%s/0", tx->draft->path.s);
	/* Another save may put the folder's index there at any time. */
	const char *index = strcmp(name, SINGLE_NAME) ? previous->index.s : INDEX_NAME;
	int err = permissions_give(&previous->perms, file.s);

	previous_remember(previous);
	return err ? err : transaction_commit(tx, file.s, name, index);
}

int commit_file(struct draft *draft, const char *name)
{
	bool is_the_folders = !strcmp(name, SINGLE_NAME);
	struct transaction tx = { .draft = draft };
	struct previous previous;
	int err;

	if (is_the_folders)
		transaction_lock(&tx);
	err = previous_read(&previous, draft->folder.s, name);
	if (previous.shards.count)
		transaction_lock(&tx);
	if (!err)
		err = install_file(&tx, name, &previous);
	if (err && !tx.visible)
		previous_forget(&previous);
	if (!err && (is_the_folders || previous.shards.count))
		prune_previous(&previous, &tx.disposal);
	if (!err && is_the_folders)
		leftovers_drop_older(draft, draft->started_ns);
	previous_free(&previous);
	return transaction_end(&tx, err);
}
