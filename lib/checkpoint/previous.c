// SPDX-License-Identifier: MIT
#include "checkpoint/previous.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "safetensors/index.h"
#include "safetensors/series.h"
#include "sys/error.h"

bool previous_is_foreign(const char *shard)
{
	return has_suffix(shard, WEIGHTS) && !strchr(shard, '/') &&
	       strcmp(shard, SINGLE_NAME) != 0 && !shard_name_parse(shard, &(struct draft_id){ 0 });
}

static const char *without_leading_dots(const char *path)
{
	while (!strncmp(path, "./", 2))
		path += 1 + strspn(path + 1, "/");
	return path;
}

int shards_of_index(struct name_list *shards, const char *path)
{
	struct index index;
	struct stat st;
	int err = path_examine(path, true, &st);

	if (err)
		return err;
	if (!S_ISREG(st.st_mode))
		return -ENOENT;
	err = index_read(&index, path);
	for (size_t i = 0; i < index.count && !err; i++)
		name_list_add(shards, without_leading_dots(index.entries[i].file));
	index_free(&index);
	return err;
}

bool index_is_unreadable(int err)
{
	return err == -ENOENT || err == -ESTALE || err == -EINVAL || err == -EACCES ||
	       err == -EPERM;
}

static int try_index(struct previous *previous, struct path name)
{
	struct stat st;
	int err = path_examine(PATH("%s/%s", previous->folder, name.s), false, &st);

	if (st.st_mode && !S_ISDIR(st.st_mode))
		previous->index = name;
	return err;
}

/* Hugging Face calls the index of model.fp16.safetensors model.safetensors.index.fp16.json. */
static int find_index(struct previous *previous, const char *name)
{
	int length = (int)(strlen(name) - strlen(WEIGHTS));
	const char *dot = memrchr(name, '.', length);
	int err = try_index(previous, path_format("%.*s" INDEX, length, name));

	if (err || *previous->index.s || !dot)
		return err;
	return try_index(previous, path_format("%.*s" INDEX_INFIX "%.*sjson", (int)(dot - name),
					       name, (int)(name + length - dot), dot + 1));
}

/* Where anybody can make files, as in /tmp, another user's could be a trap. */
static bool is_a_strangers(const struct previous *previous, const char *path, uid_t user)
{
	struct stat st;

	return previous->sticky && !lstat(path, &st) && st.st_uid != user;
}

struct strays {
	struct previous *previous;
	struct name_list numbered;
};

static void note_stray(const char *folder, const char *name, void *data)
{
	struct strays *strays = data;
	int end = 0;

	if (is_a_strangers(strays->previous, PATH("%s/%s", folder, name), geteuid()))
		return;
	sscanf(name, "model-%*[0-9]-of-%*[0-9]%n", &end);
	if (shard_name_parse(name, &(struct draft_id){ 0 }))
		name_list_add(&strays->previous->shards, name);
	else if (end && !strcmp(name + end, WEIGHTS))
		name_list_add(&strays->numbered, name);
}

/* With no index and no single file, readers take a whole series of numbered files for the model. */
static int add_strays(struct previous *previous)
{
	struct strays strays = { .previous = previous };
	struct name_list *numbered = &strays.numbered;
	int err = folder_walk(previous->folder, note_stray, &strays) ? name_list_sort(numbered)
								     : last_errno();

	if (!err)
		err = series_check(numbered);
	for (size_t i = 0; i < numbered->count && !err; i++)
		name_list_add(&previous->shards, numbered->items[i]);
	name_list_free(numbered);
	if (!err || err == -ENODATA || err == -EINVAL)
		return 0;
	return fail_errno(err, "cannot list the folder %s", previous->folder);
}

/*
 * An index that cannot be read is replaced all the same. An old index may have lain there for long,
 * and does not speak for a file that was saved under one of its names later.
 */
static int add_shards(struct previous *previous, const char *index, bool is_old)
{
	struct name_list named = { 0 };
	struct stat own, st;
	int err = path_examine(index, false, &own);

	if (err || !own.st_mode || (is_old && is_a_strangers(previous, index, geteuid())))
		return err;
	err = shards_of_index(&named, index);
	for (size_t i = 0; i < named.count; i++) {
		struct path shard = path_format("%s/%s", previous->folder, named.items[i]);

		if (is_old && !lstat(shard.s, &st) && time_ns(&st.st_ctim) > time_ns(&own.st_ctim))
			continue;
		if (!is_a_strangers(previous, shard.s, own.st_uid))
			name_list_add(&previous->shards, named.items[i]);
	}
	previous->shards.incomplete |= named.incomplete;
	name_list_free(&named);
	return index_is_unreadable(err) ? 0 : err;
}

static int find_shards(struct previous *previous, const char *name)
{
	int err = find_index(previous, name);

	previous->old_index = path_format("%s/" OLD_INDEX_PREFIX "%s", previous->folder, name);
	if (!err && *previous->index.s)
		err = add_shards(previous, PATH("%s/%s", previous->folder, previous->index.s),
				 false);
	if (!err && !previous->shards.count && !previous->perms.known && !strcmp(name, SINGLE_NAME))
		err = add_strays(previous);
	if (!err)
		err = add_shards(previous, previous->old_index.s, true);
	if (!err)
		err = name_list_sort(&previous->shards);
	/* An index may name the single file itself, which is about to be the new one. */
	name_list_remove(&previous->shards, name);
	return err;
}

int previous_read(struct previous *previous, const char *folder, const char *name)
{
	struct stat st;
	int err;

	*previous = (struct previous){ .folder = folder };
	previous->sticky = stat(folder, &st) || st.st_mode & S_ISVTX;
	err = permissions_add(&previous->perms, folder, name);
	if (!err && has_suffix(name, WEIGHTS))
		err = find_shards(previous, name);
	for (size_t i = 0; i < previous->shards.count && !err; i++)
		err = permissions_add(&previous->perms, folder, previous->shards.items[i]);
	if (!err && *previous->index.s)
		err = permissions_add(&previous->perms, folder, previous->index.s);
	/* Another save may have put the file in the place of the index meanwhile. */
	return err || previous->perms.known ? err : permissions_add(&previous->perms, folder, name);
}

void previous_free(struct previous *previous)
{
	name_list_free(&previous->shards);
	permissions_free(&previous->perms);
}

void previous_remember(struct previous *previous)
{
	bool foreign = false;

	for (size_t i = 0; i < previous->shards.count; i++)
		foreign |= previous_is_foreign(previous->shards.items[i]);
	previous->made_old_index =
		foreign && *previous->index.s &&
		!link(PATH("%s/%s", previous->folder, previous->index.s), previous->old_index.s);
}

void previous_forget(const struct previous *previous)
{
	if (previous->made_old_index)
		unlink(previous->old_index.s);
}
