// SPDX-License-Identifier: MIT
#include "stage/tally.h"

#include <string.h>

#include "stage/cpu/hash.h"
#include "sys/error.h"
#include "sys/size.h"

/* This much and its copy fit in the level 1 cache, and line_copy() takes it as one group. */
#define STEP (16 * KIB)

/* What one range has of one page. There are at most a few for each batch that is under way. */
struct cut_page {
	struct cut_page *next;
	uint64_t start;
	size_t missing;
	char bytes[];
};

struct tally *tally_new(size_t room)
{
	return calloc(1, sizeof(struct tally) + room * sizeof(struct checksum));
}

void tally_reset(struct tally *tally)
{
	while (tally->cut_pages) {
		struct cut_page *page = tally->cut_pages;

		tally->cut_pages = page->next;
		free(page);
	}
	for (size_t i = 0; i < tally->count; i++)
		tally->checksums[i].sum = 0;
}

void tally_free(struct tally *tally)
{
	if (tally)
		tally_reset(tally);
	free(tally);
}

void tally_expect(struct tally *tally, const struct checksum *recorded)
{
	tally->checksums[tally->count++] =
		(struct checksum){ recorded->start, recorded->end, -recorded->sum };
}

struct tally *tally_copy(const struct tally *tally)
{
	size_t size = sizeof(*tally) + tally->count * sizeof(struct checksum);
	size_t file = strlen(tally->file) + 1, tensor = strlen(tally->tensor) + 1;
	struct tally *copy = malloc(size + file + tensor);

	if (!copy)
		return NULL;
	memcpy(copy, tally, size);
	copy->file = memcpy((char *)copy + size, tally->file, file);
	copy->tensor = memcpy((char *)copy + size + file, tally->tensor, tensor);
	return copy;
}

size_t checksums_find(const struct checksum *checksums, size_t count, uint64_t offset)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;

		if (checksums[middle].end <= offset)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

static struct checksum *checksum_at(struct tally *tally, uint64_t offset)
{
	return &tally->checksums[checksums_find(tally->checksums, tally->count, offset)];
}

/* No page among these bytes has more of the same range. */
static uint64_t sum_of(uint64_t offset, const char *bytes, size_t size)
{
	hash_fn *hash = hash_choose();
	uint64_t sum = 0;

	for (size_t at = 0, length; at < size; at += length) {
		length = min_u64(CHECKSUM_PAGE - (offset + at) % CHECKSUM_PAGE, size - at);
		sum += hash(bytes + at, length) * ((offset + at) / CHECKSUM_PAGE * 2 + 1);
	}
	return sum;
}

static size_t bytes_before_first_page(const struct tally_run *run)
{
	return min_u64(-run->offset % CHECKSUM_PAGE, run->size);
}

/* Workers share the checksums' cache lines, so each is written once, and not at every step. */
void tally_run_fill(struct tally_run *run, const char *src, enum stores stores)
{
	size_t head = bytes_before_first_page(run), at = head;
	size_t tail = head + round_down(run->size - head, CHECKSUM_PAGE);

	memcpy(run->bytes, src, head);
	while (at < tail) {
		struct checksum *checksum = checksum_at(run->tally, run->offset + at);
		size_t end = min_u64(checksum->end - run->offset, tail);
		uint64_t sum = 0;

		for (size_t size; at < end; at += size) {
			size = min_u64(end - at, STEP);
			if (run->wanted)
				line_copy(run->bytes + at, src + at, size, stores);
			sum += sum_of(run->offset + at, src + at, size);
		}
		checksum->sum += sum;
		run->added = at - head;
	}
	memcpy(run->bytes + tail, src + tail, run->size - tail);
}

/* The bytes lie within one page, and are not all that @checksum has of it. */
static int add_cut(struct tally *tally, struct checksum *checksum, uint64_t offset,
		   const char *bytes, size_t size)
{
	uint64_t start = max_u64(round_down(offset, CHECKSUM_PAGE), checksum->start);
	size_t whole = min_u64(round_up(offset + 1, CHECKSUM_PAGE), checksum->end) - start;
	struct cut_page **link = &tally->cut_pages, *page;

	assert_held(&tally->lock);
	while (*link && (*link)->start != start)
		link = &(*link)->next;
	if (!*link) {
		*link = malloc(sizeof(*page) + whole);
		if (!*link)
			return fail_no_memory();
		**link = (struct cut_page){ .start = start, .missing = whole };
	}
	page = *link;
	memcpy(page->bytes + (offset - start), bytes, size);
	page->missing -= size;
	if (!page->missing) {
		checksum->sum += sum_of(start, page->bytes, whole);
		*link = page->next;
		free(page);
	}
	return 0;
}

static int add_within(struct tally *tally, struct checksum *checksum, uint64_t start, uint64_t end,
		      const char *bytes)
{
	uint64_t first = start, last = end;
	int err = 0;

	if (start != checksum->start)
		first = min_u64(round_up(start, CHECKSUM_PAGE), end);
	if (end != checksum->end)
		last = max_u64(round_down(end, CHECKSUM_PAGE), first);
	checksum->sum += sum_of(first, bytes + (first - start), last - first);
	if (first == start && last == end)
		return 0;
	mutex_lock(&tally->lock);
	if (first > start)
		err = add_cut(tally, checksum, start, bytes, first - start);
	if (!err && last < end)
		err = add_cut(tally, checksum, last, bytes + (last - start), end - last);
	mutex_unlock(&tally->lock);
	return err;
}

static int add_part(const struct tally_run *run, size_t from, size_t to)
{
	int err = 0;

	while (from < to && !err) {
		struct checksum *checksum = checksum_at(run->tally, run->offset + from);
		size_t end = min_u64(checksum->end - run->offset, to);

		invariant(checksum->start <= run->offset + from);
		err = add_within(run->tally, checksum, run->offset + from, run->offset + end,
				 run->bytes + from);
		from = end;
	}
	return err;
}

int tally_run_add(const struct tally_run *run)
{
	size_t head = bytes_before_first_page(run);

	return add_part(run, 0, head) ?: add_part(run, head + run->added, run->size);
}

int tally_verify(const struct tally *tally)
{
	for (size_t i = 0; i < tally->count; i++) {
		const struct checksum *checksum = &tally->checksums[i];

		if (checksum->sum)
			return fail(
				-EBADMSG,
				"%s: tensor \"%.200s\" is damaged: the file's bytes from %s to %s "
				"do not match their checksum",
				tally->file, tally->tensor, COUNT(checksum->start),
				COUNT(checksum->end));
	}
	return 0;
}
