// SPDX-License-Identifier: MIT
#include "model/folder.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "model/names.h"
#include "sys/array.h"
#include "sys/error.h"

struct listing {
	const char *folder;
	struct dirent **entries;
	int count;
};

bool has_suffix(const char *name, const char *suffix)
{
	size_t length = strlen(name), wanted = strlen(suffix);

	return length >= wanted && !strcmp(name + length - wanted, suffix);
}

char *path_join(const char *folder, size_t length, const char *name)
{
	const char *slash = length && folder[length - 1] != '/' ? "/" : "";
	char *path;

	return asprintf(&path, "%.*s%s%s", (int)length, folder, slash, name) < 0 ? NULL : path;
}

/* Add the files called @name, or with @name at their end if it starts with a dot. */
static int add_matches(const struct listing *listing, const char *name, struct paths *paths)
{
	for (int i = 0; i < listing->count; i++) {
		const char *entry = listing->entries[i]->d_name;

		if (*name == '.' ? !has_suffix(entry, name) : strcmp(entry, name) != 0)
			continue;
		/* A save's shards count only once an index names them. */
		if (shard_name_parse(entry, &(struct draft_id){ 0 }))
			continue;
		if (array_grow_bytes(&paths->items, &paths->room, paths->count, sizeof(char *)))
			return -ENOMEM;
		paths->items[paths->count] =
			path_join(listing->folder, strlen(listing->folder), entry);
		if (!paths->items[paths->count++])
			return fail_no_memory();
	}
	return 0;
}

static int fail_no_model(const struct listing *listing)
{
	static const char *const others[] = { ".bin", ".pt", ".pth", ".ckpt", ".gguf" };

	for (int i = 0; i < listing->count; i++)
		if (shard_name_parse(listing->entries[i]->d_name, &(struct draft_id){ 0 }))
			return fail(-ENOENT, "the folder has shards but no " INDEX_NAME
					     ": their save did not finish, or it was not copied");
	for (int i = 0; i < listing->count; i++)
		for (size_t j = 0; j < ARRAY_SIZE(others); j++)
			if (has_suffix(listing->entries[i]->d_name, others[j]))
				return fail(-ENOENT,
					    "the folder has no .safetensors file; %s is a "
					    "pickle or GGUF file, which must be converted first",
					    listing->entries[i]->d_name);
	for (int i = 0; i < listing->count; i++)
		if (!strcmp(listing->entries[i]->d_name, "snapshots"))
			return fail(-ENOENT,
				    "this is a Hugging Face cache: name a folder in snapshots/");
	return fail(-ENOENT, "the folder has no .safetensors file");
}

/* Without its index, a missing "model-00002-of-00003.safetensors" would go unnoticed. */
static int check_numbered(const struct paths *paths)
{
	for (size_t i = 0; i < paths->count; i++) {
		const char *of = strstr(strrchr(paths->items[i], '/'), "-of-");
		char *end = NULL;
		unsigned long total = of ? strtoul(of + 4, &end, 10) : 0;

		if (total > paths->count && end && !strcmp(end, WEIGHTS))
			return fail(-ENOENT,
				    "a shard is missing: %s is one of %lu, but there are %zu",
				    strrchr(paths->items[i], '/') + 1, total, paths->count);
	}
	return 0;
}

/* In the order that transformers looks. */
static int choose(const struct listing *listing, struct paths *paths)
{
	static const char *const names[] = { SINGLE_NAME, INDEX_NAME, INDEX, WEIGHTS };

	for (size_t i = 0; i < ARRAY_SIZE(names) && !paths->count; i++)
		if (add_matches(listing, names[i], paths))
			return -ENOMEM;
	if (!paths->count)
		return fail_no_model(listing);
	if (paths->count > 1 && has_suffix(paths->items[0], INDEX))
		return fail(-EINVAL, "the folder has several indexes: name one, such as %s",
			    paths->items[0]);
	return check_numbered(paths);
}

/* This leaves out the "._" files that macOS adds to archives. */
static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

int folder_choose(const char *folder, struct paths *paths)
{
	struct listing listing = { .folder = folder };
	int err;

	*paths = (struct paths){ 0 };
	listing.count = scandir(folder, &listing.entries, is_visible, versionsort);
	if (listing.count < 0) {
		err = last_errno();
		return fail_errno(err, "%s: cannot list the folder", folder);
	}
	err = choose(&listing, paths);
	while (listing.count)
		free(listing.entries[--listing.count]);
	free(listing.entries);
	return err ? fail_within(err, "%s", folder) : 0;
}

void paths_free(struct paths *paths)
{
	for (size_t i = 0; i < paths->count; i++)
		free(paths->items[i]);
	free(paths->items);
}
