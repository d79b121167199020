// SPDX-License-Identifier: MIT
#include "stage/cache/footprint.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "stage/cache/numbered_name.h"
#include "sys/error.h"
#include "sys/rank.h"
#include "sys/topology.h"

#define DIGITS "0123456789"
#define LONGEST_SERIES 10000

/* The size of the file whose path has @number in place of the @digits at @at; 0 if there is none.
 */
static uint64_t size_with_number(const char *path, const char *at, int digits, unsigned long number)
{
	char other[PATH_MAX];
	struct stat st;

	snprintf(other, sizeof(other), "%.*s%0*lu%s", (int)(at - path), path,
		 *at == '0' ? digits : 1, number, at + digits);
	return stat(other, &st) ? 0 : st.st_size;
}

/* Each size may cost a request to a server, so this stops once it is past @enough. */
static uint64_t series_bytes(const char *path, const struct numbered_name *member, uint64_t enough)
{
	uint64_t bytes = 0;

	for (unsigned long i = 0; i <= min_u64(member->total, LONGEST_SERIES) && bytes <= enough;
	     i++)
		bytes += size_with_number(path, member->name + member->stem, member->digits, i);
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

bool footprint_fits(const char *path, uint64_t bytes)
{
	/* The other half is for the machine's ranks to grow into: at a load, they have just begun.
	 */
	uint64_t room = topology_available_memory() / 2;
	const char *end = path + strlen(path);
	struct numbered_name member;

	if (numbered_name_parse(basename(path), &member)) {
		bytes = max_u64(bytes, series_bytes(path, &member, room));
		end = member.name + member.stem;
	}
	return bytes <= room / copies_on_machine(path, end);
}
