// SPDX-License-Identifier: MIT
#include "stage/cache/footprint.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "stage/cache/numbered_name.h"
#include "sys/error.h"
#include "sys/rank.h"
#include "sys/settings.h"
#include "sys/sysfile.h"
#include "sys/topology.h"

#define DIGITS "0123456789"
#define LONGEST_SERIES 100000
#define SERIES_SAMPLES 32
#define LARGEST_INDEX (64 * MIB)

/* The link to @blob in @folder, or up to @depth folders below it; malloc'ed, or NULL. */
// NOLINTNEXTLINE(misc-no-recursion): it goes only @depth deep
static char *find_link(const char *folder, const struct stat *blob, int depth)
{
	DIR *entries = opendir(folder);
	const struct dirent *entry;
	char *link = NULL;

	while (entries && !link && (entry = readdir(entries))) {
		char path[PATH_MAX];
		struct stat st;

		if (*entry->d_name == '.' ||
		    snprintf(path, sizeof(path), "%s/%s", folder, entry->d_name) >= PATH_MAX ||
		    stat(path, &st))
			continue;
		if (st.st_ino == blob->st_ino && st.st_dev == blob->st_dev)
			link = strdup(path);
		else if (S_ISDIR(st.st_mode) && depth)
			link = find_link(path, blob, depth - 1);
	}
	if (entries)
		closedir(entries);
	return link;
}

/*
 * In a Hugging Face cache, a descriptor leads to "blobs/HASH". The name that tells which model that
 * is part of belongs to a link in a snapshot. NULL if there is none.
 */
static char *name_in_snapshot(const char *path)
{
	const char *blobs = strstr(path, "/blobs/");
	char snapshots[PATH_MAX];
	struct stat blob;

	if (!blobs || stat(path, &blob))
		return NULL;
	snprintf(snapshots, sizeof(snapshots), "%.*s/snapshots", (int)(blobs - path), path);
	return find_link(snapshots, &blob, 2);
}

static uint64_t safetensors_bytes_in(const char *folder)
{
	DIR *entries = opendir(folder);
	const struct dirent *entry;
	uint64_t bytes = 0;

	while (entries && (entry = readdir(entries))) {
		const char *suffix = strrchr(entry->d_name, '.');
		struct stat st;

		if (suffix && !strcmp(suffix, ".safetensors") &&
		    !fstatat(dirfd(entries), entry->d_name, &st, 0))
			bytes += st.st_size;
	}
	if (entries)
		closedir(entries);
	return bytes;
}

/*
 * If an index beside @path names it, the size of the folder's safetensors files. That matters only
 * if it is over @enough, so otherwise the index is not read, and this is 0.
 */
static uint64_t indexed_bytes(const char *path, uint64_t enough)
{
	int length = (int)(basename(path) - path);
	char index[PATH_MAX], folder[PATH_MAX];
	struct sysfile rest;
	uint64_t bytes;
	struct stat st;

	snprintf(folder, sizeof(folder), "%.*s.", length, path);
	snprintf(index, sizeof(index), "%.*smodel.safetensors.index.json", length, path);
	if (stat(index, &st) || !S_ISREG(st.st_mode) || (uint64_t)st.st_size > LARGEST_INDEX)
		return 0;
	bytes = safetensors_bytes_in(folder);
	return bytes > enough && sysfile_find(&rest, index, '"', basename(path)) ? bytes : 0;
}

/* The size of the file whose path has @number in place of the @digits at @at, or 0. */
static uint64_t size_with_number(const char *path, const char *at, int digits, unsigned long number)
{
	char other[PATH_MAX];
	struct stat st;

	snprintf(other, sizeof(other), "%.*s%0*lu%s", (int)(at - path), path,
		 *at == '0' ? digits : 1, number, at + digits);
	return stat(other, &st) ? 0 : st.st_size;
}

/*
 * Each size may cost a request to a server. So in a long series one shard stands for its
 * neighbours, and this stops once it is past @enough.
 */
static uint64_t series_bytes(const char *path, const struct numbered_name *member, uint64_t enough)
{
	uint64_t last = min_u64(member->total, LONGEST_SERIES), step = last / SERIES_SAMPLES + 1;
	uint64_t bytes = 0;

	for (unsigned long i = step / 2; i <= last && bytes <= enough; i += step)
		bytes += step *
			 size_with_number(path, member->name + member->stem, member->digits, i);
	return bytes;
}

/* Whether a number in @path before @end is @rank, and the next or the last rank has such a file. */
static bool is_named_for(const char *path, const char *end, unsigned long rank)
{
	for (const char *at = path; (at += strcspn(at, DIGITS)) < end; at += strspn(at, DIGITS))
		if (strtoul(at, NULL, 10) == rank &&
		    size_with_number(path, at, (int)strspn(at, DIGITS), rank ? rank - 1 : 1))
			return true;
	return false;
}

/* Ranks that load the same files share one cached copy. Those with files of their own do not. */
static unsigned int copies_on_machine(const char *path, const char *end)
{
	struct error_text before;
	struct rank rank;
	int err;

	error_save(&before);
	err = rank_read(&rank);
	error_restore(&before);
	if (err || rank.local_ranks < 2)
		return 1;
	if (is_named_for(path, end, rank.rank) || is_named_for(path, end, rank.local_rank))
		return rank.local_ranks;
	return 1;
}

/* A model may be opened before the program has configured anything, so this fixes no setting. */
static uint64_t available_memory(void)
{
	struct error_text before;
	uint64_t bytes;

	error_save(&before);
	settings_load_for(FOR_A_LOOK);
	error_restore(&before);
	settings_lock();
	bytes = topology_available_memory();
	settings_unlock();
	return bytes;
}

static bool named_fits(const char *path, uint64_t bytes)
{
	/* The other half is for the machine's ranks to grow into, since they have just begun. */
	uint64_t room = available_memory() / 2;
	struct numbered_name member;
	const char *end;

	if (numbered_name_parse(basename(path), &member)) {
		bytes = max_u64(bytes, series_bytes(path, &member, room));
		end = member.name + member.stem;
	} else {
		bytes = max_u64(bytes, indexed_bytes(path, room));
		end = path + strlen(path);
	}
	return bytes <= room / copies_on_machine(path, end);
}

bool footprint_fits(const char *path, uint64_t bytes)
{
	char *link = name_in_snapshot(path);
	bool fits = named_fits(link ? link : path, bytes);

	free(link);
	return fits;
}
