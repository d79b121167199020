// SPDX-License-Identifier: MIT
/*
 * New shards have new names, so they replace nothing. They are durable before the index that names
 * them, and the old ones go after that. A model.safetensors hides any index from readers; where
 * there is one, it is its removal that makes shards take effect.
 */
#include "model/commit.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "model/fs.h"
#include "model/header.h"
#include "model/json.h"
#include "model/prune.h"
#include "stage/channel.h"
#include "sys/array.h"
#include "sys/error.h"
#include "sys/size.h"

struct placed {
	char *tensor;
	size_t shard;
};

/* A file that has tensors. The others are left out. */
struct origin {
	size_t rank, number;
};

struct catalogue {
	struct placed *tensors;
	size_t count, room;
	struct origin *shards;
	size_t shard_count, shard_room;
	uint64_t bytes;
};

static int catalogue_add(struct catalogue *catalogue, struct shard *shard, struct origin origin)
{
	if (array_grow(&catalogue->shards, &catalogue->shard_room, catalogue->shard_count))
		return -ENOMEM;
	for (size_t i = 0; i < shard->count; i++) {
		if (array_grow(&catalogue->tensors, &catalogue->room, catalogue->count))
			return -ENOMEM;
		catalogue->tensors[catalogue->count++] =
			(struct placed){ (char *)shard->tensors[i].name, catalogue->shard_count };
		shard->tensors[i].name = NULL;
		catalogue->bytes += shard->tensors[i].bytes;
	}
	catalogue->shards[catalogue->shard_count] = origin;
	catalogue->shard_count += shard->count > 0;
	return 0;
}

static int by_tensor_then_shard(const void *left, const void *right)
{
	const struct placed *a = left, *b = right;
	int order = strcmp(a->tensor, b->tensor);

	return order ? order : compare_u64(a->shard, b->shard);
}

/* From the files themselves, which shows that they are whole. */
static int catalogue_read(struct catalogue *catalogue, const struct contribution *parts,
			  size_t ranks)
{
	const struct placed *tensors;
	int err = 0;

	for (size_t rank = 0; rank < ranks; rank++) {
		for (size_t i = 0; i < parts[rank].count && !err; i++) {
			struct shard shard;

			err = shard_open(&shard, PATH("%s/%zu", parts[rank].path, i));
			if (!err)
				err = catalogue_add(catalogue, &shard, (struct origin){ rank, i });
			shard_close(&shard);
		}
	}
	if (err || !catalogue->count)
		return err;
	qsort(catalogue->tensors, catalogue->count, sizeof(*tensors), by_tensor_then_shard);
	tensors = catalogue->tensors;
	for (size_t i = 1; i < catalogue->count; i++)
		if (!strcmp(tensors[i - 1].tensor, tensors[i].tensor))
			return fail(-EINVAL,
				    "ranks %zu and %zu both saved a tensor \"%.200s\": "
				    "save each on one rank only",
				    catalogue->shards[tensors[i - 1].shard].rank,
				    catalogue->shards[tensors[i].shard].rank, tensors[i].tensor);
	return 0;
}

static void catalogue_free(struct catalogue *catalogue)
{
	for (size_t i = 0; i < catalogue->count; i++)
		free(catalogue->tensors[i].tensor);
	free(catalogue->tensors);
	free(catalogue->shards);
}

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
		whole &= !json_put_string(out, catalogue->tensors[i].tensor);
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
	err = file_move(fd, CHANNEL_WRITE, (struct file_io){ .buffer = text, .end = size });
	if (!err)
		return draft_seal(draft, fd);
	close(fd);
	return err;
}

static int publish(struct change *change, const struct catalogue *catalogue,
		   const struct contribution *parts)
{
	const struct draft *draft = change->draft;
	int err = index_write(draft, catalogue);
	struct stat st;

	for (size_t i = 0; i < catalogue->shard_count && !err; i++) {
		const struct origin *origin = &catalogue->shards[i];

		err = change_add(change, PATH("%s/%zu", parts[origin->rank].path, origin->number),
				 shard_name(i + 1, catalogue->shard_count, &draft->id).s);
	}
	if (!err)
		err = change_replace(change, PATH("%s/" INDEX_NAME, draft->path.s), INDEX_NAME);
	if (!err)
		err = path_examine(PATH("%s/" SINGLE_NAME, draft->folder.s), false, &st);
	if (!err && st.st_mode && !S_ISDIR(st.st_mode))
		err = change_remove(change, SINGLE_NAME);
	return err;
}

int commit_contributions(struct change *change, const struct contribution *parts, size_t ranks)
{
	struct catalogue catalogue = { 0 };
	uint64_t started_ns = UINT64_MAX;
	int err = catalogue_read(&catalogue, parts, ranks);

	if (!err)
		err = publish(change, &catalogue, parts);
	catalogue_free(&catalogue);
	if (err)
		return err;
	for (size_t rank = 0; rank < ranks; rank++)
		started_ns = min_u64(started_ns, draft_started(parts[rank].path));
	prune_shards(change->draft);
	prune_ranks(change->draft, started_ns);
	/* While it is there the next commit would spare these shards, and nobody would remove them.
	 */
	draft_remove(change->draft->path.s);
	return 0;
}

void commit_tidy(const struct draft *draft)
{
	struct change change = { .draft = draft };

	change_lock(&change);
	prune_shards(draft);
	change_end(&change, 0);
}

int commit_shards(const struct draft *draft, size_t count)
{
	struct contribution all = { (char *)draft->path.s, count };
	struct change change = { .draft = draft };

	change_lock(&change);
	return change_end(&change, commit_contributions(&change, &all, 1));
}

int commit_file(const struct draft *draft, const char *name)
{
	bool hides_shards = !strcmp(name, SINGLE_NAME);
	struct change change = { .draft = draft };
	int err;

	if (hides_shards)
		change_lock(&change);
	err = change_replace(&change, PATH("%s/0", draft->path.s), name);
	if (!err && hides_shards) {
		prune_index(draft);
		prune_shards(draft);
		prune_ranks(draft, draft->started_ns);
	}
	return change_end(&change, err);
}
