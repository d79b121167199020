// SPDX-License-Identifier: MIT
/*
 * Pages are copied in rounds. While the workers copy one, the caller's thread faults in the host
 * memory for the next, or gives back that of the last.
 */
#include "suspend/stash.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "memory/hostmem.h"
#include "stage/spill.h"
#include "stage/stager.h"
#include "sys/size.h"
#include "sys/topology.h"

#define LARGEST_ROUND (512 * MIB)

/* A job's processes may all be at it, so each takes at most this share of the room at a time. */
#define ROOM_SHARE 8

/* What is left for the program and for staging: this share of all memory, within these bounds. */
#define MARGIN_SHARE 8
#define LEAST_MARGIN (128 * MIB)
#define LARGEST_MARGIN GIB

#define SPILL_NAME "the file in CUMOOR_SPILL_DIR"

/* A run of a move's pages, whose contents are all in host memory or all on disk. */
struct round {
	size_t first, count;
	uint64_t bytes;
	bool on_disk;
	struct transfer *transfer; /* NULL if nothing is being copied */
};

static _Atomic int spill_fd;

static uint64_t margin(void)
{
	return min_u64(max_u64(topology_memory() / MARGIN_SHARE, LEAST_MARGIN), LARGEST_MARGIN);
}

static uint64_t host_room(void)
{
	return excess(topology_available_memory(), margin());
}

static int fail_no_room(uint64_t bytes, uint64_t room, const char *advice)
{
	return fail(-ENOMEM,
		    "it needs %s of host memory, and the machine and the job's cgroup have room "
		    "for %s, beside a margin of %s. %s",
		    SIZE(bytes), SIZE(room), SIZE(margin()), advice);
}

static bool is_in_memory(const char *path)
{
	struct statfs fs;

	return !statfs(path, &fs) && (fs.f_type == TMPFS_MAGIC || fs.f_type == RAMFS_MAGIC);
}

static int check_spill_dir(uint64_t bytes, uint64_t room)
{
	if (!settings.spill_dir)
		return fail_no_room(bytes, room, "CUMOOR_SPILL_DIR lets it use a disk.");
	if (is_in_memory(settings.spill_dir))
		return fail_no_room(bytes, room,
				    "CUMOOR_SPILL_DIR is in memory too, not on a disk.");
	return 0;
}

int stash_check(uint64_t bytes)
{
	uint64_t room = bytes ? host_room() : 0;

	return bytes <= room ? 0 : check_spill_dir(bytes, room);
}

void stash_release(const struct stash *stash)
{
	if (stash->host)
		hostmem_unmap(stash->host, stash->room);
	else if (stash->room)
		spill_release(stash->room, stash->offset);
}

static struct stash *stash_of(const struct move *move, size_t index)
{
	return &move->pages[index]->stash;
}

/* Each stash has whole pages of the host's, so that it can go back by itself. */
static size_t host_bytes(const struct stash *stash)
{
	return round_up(stash->size, sysconf(_SC_PAGESIZE));
}

static int place_on_host(const struct move *move, const struct round *round)
{
	size_t end = round->first + round->count, size = 0;
	struct stash *last = NULL;
	void *memory;
	char *at;
	int err;

	for (size_t i = round->first; i < end; i++)
		size += host_bytes(stash_of(move, i));
	err = hostmem_map(topology_usable_node(move->account->dev->info.node),
			  round_up(size, HOSTMEM_UNIT), false, &memory);
	if (err)
		return err;
	at = memory;
	for (size_t i = round->first; i < end; i++) {
		if (!stash_of(move, i)->size)
			continue;
		last = stash_of(move, i);
		last->host = at;
		last->room = host_bytes(last);
		at += last->room;
	}
	if (last)
		last->room += round_up(size, HOSTMEM_UNIT) - size;
	return 0;
}

static int place_on_disk(struct stash *stash)
{
	int fd, err = spill_reserve(stash->size, &fd, &stash->offset);

	if (err)
		return err;
	spill_fd = fd;
	stash->room = stash->size;
	return file_reserve(fd, SPILL_NAME, stash->offset, stash->size);
}

static int by_offset(const void *a, const void *b)
{
	return compare_u64(((const struct segment *)a)->offset,
			   ((const struct segment *)b)->offset);
}

static size_t list_segments(const struct move *move, const struct round *round,
			    struct segment *segments)
{
	size_t count = 0;

	for (size_t i = round->first; i < round->first + round->count; i++) {
		const struct stash *stash = stash_of(move, i);

		if (stash->size)
			segments[count++] = (struct segment){
				.ptr = (char *)move->pages[i]->addr + stash->start,
				.size = stash->size,
				.offset = stash->host ? (uintptr_t)stash->host : stash->offset,
				.rows = 1,
			};
	}
	qsort(segments, count, sizeof(*segments), by_offset);
	return count;
}

static int round_start(const struct move *move, struct round *round, enum direction direction)
{
	autofree struct segment *segments = calloc(round->count, sizeof(*segments));
	struct transfer *transfer;
	size_t count;
	int err;

	if (!segments)
		return fail_no_memory();
	count = list_segments(move, round, segments);
	err = transfer_new(move->account->dev, direction, count, round->bytes, &transfer);
	if (err)
		return err;
	/* The workers end a stream's requests in order, and so are never left with nothing. */
	transfer->async = true;
	for (size_t i = 0; i < count && !err; i++)
		err = transfer_add(transfer, segments[i], spill_fd, NULL);
	if (!err)
		err = stager_submit(NULL, transfer);
	if (err)
		return transfer_end(transfer, err, NULL);
	round->transfer = transfer;
	return 0;
}

/* Wait until its bytes have arrived; or, after @err, stop it. */
static int round_end(const struct round *round, int err)
{
	struct transfer *transfer = round->transfer;

	if (!transfer)
		return err;
	if (!err) {
		dispatcher_wait(transfer, UINT64_MAX);
		err = fence_set_wait(&transfer->copies);
		fence_set_prune(&transfer->copies);
	}
	return transfer_end(transfer, err, NULL);
}

static uint64_t bytes_from(const struct move *move, size_t first)
{
	uint64_t bytes = 0;

	for (size_t i = first; i < move->count; i++)
		bytes += stash_of(move, i)->size;
	return bytes;
}

/* It takes at least one page that has contents, if any is left. */
static void round_grow(const struct move *move, struct round *round, uint64_t most)
{
	for (size_t i = round->first + round->count; i < move->count; i++) {
		const struct stash *stash = stash_of(move, i);

		if (stash->size && round->bytes &&
		    (round->bytes + stash->size > most ||
		     (stash->room && round->on_disk != !stash->host)))
			break;
		if (stash->room)
			round->on_disk = !stash->host;
		round->bytes += stash->size;
		round->count++;
	}
}

/* Others take memory meanwhile, so the room is read again for each round. */
static int start_filling(const struct move *move, struct round *round)
{
	uint64_t room = host_room();
	int err;

	round_grow(move, round, min_u64(room / ROOM_SHARE, LARGEST_ROUND));
	if (!round->bytes)
		return 0;
	if (round->bytes <= room)
		return place_on_host(move, round) ?: round_start(move, round, DEVICE_TO_HOST);
	err = check_spill_dir(bytes_from(move, 0),
			      room + bytes_from(move, 0) - bytes_from(move, round->first));
	round_grow(move, round, LARGEST_ROUND);
	for (size_t i = round->first; i < round->first + round->count && !err; i++)
		err = stash_of(move, i)->size ? place_on_disk(stash_of(move, i)) : 0;
	return err ? err : round_start(move, round, TO_FILE);
}

static int start_emptying(const struct move *move, struct round *round)
{
	round_grow(move, round, LARGEST_ROUND);
	if (!round->bytes)
		return 0;
	return round_start(move, round, round->on_disk ? FROM_FILE : HOST_TO_DEVICE);
}

static struct round round_after(const struct round *round)
{
	return (struct round){ .first = round->first + round->count };
}

int stash_fill(const struct move *move)
{
	struct round last = { 0 }, next = { 0 };
	int err = 0;

	for (; !err && next.first < move->count; next = round_after(&last)) {
		err = round_end(&last, start_filling(move, &next));
		last = next;
	}
	return round_end(&last, err);
}

int stash_empty(struct move *move, void (*landed)(struct move *move, size_t first, size_t count))
{
	struct round last = { 0 };
	int err;

	do {
		struct round next = round_after(&last);

		err = round_end(&last, start_emptying(move, &next));
		if (!err)
			landed(move, last.first, last.count);
		last = next;
	} while (!err && last.count);
	return round_end(&last, err);
}
