// SPDX-License-Identifier: MIT
#include "safetensors/seal.h"

#include <inttypes.h>
#include <string.h>

#include "stage/cpu/hash.h"
#include "sys/error.h"

#define MARK "\t \t\t  \t "
#define KIND " xxh3 "
#define DIGITS 16

/* Where the entry's value has these. */
#define NAMELESS_AT (DIGITS + strlen(KIND))
#define STEP_AT (NAMELESS_AT + DIGITS + 1)

/* A read of any part of a step reads all of it, so steps grow only to keep a header small. */
#define SMALLEST_STEP MIB
#define MOST_STEPS 16384

static const char hexadecimal[] = "0123456789abcdef";

uint64_t seal_step(uint64_t bytes)
{
	uint64_t step = SMALLEST_STEP;

	while (bytes / step > MOST_STEPS)
		step *= 2;
	return step;
}

size_t seal_count(uint64_t bytes, uint64_t step)
{
	return bytes / step + (bytes % step > 0);
}

void seal_add_ranges(struct tally *tally, uint64_t offset, uint64_t bytes, uint64_t step)
{
	uint64_t start = offset;

	for (size_t left = seal_count(bytes, step); left; left--) {
		uint64_t end = left > 1 ? round_down(start, CHECKSUM_PAGE) + step : offset + bytes;

		tally->checksums[tally->count++] = (struct checksum){ start, end, 0 };
		start = end;
	}
}

void seal_put(FILE *out, uint64_t step, size_t count)
{
	fprintf(out, "\"" SEAL_KEY "\":" MARK "\"%0*d" KIND "%0*d %" PRIu64 " ", DIGITS, 0, DIGITS,
		0, step);
	for (size_t i = 0; i < count; i++)
		fprintf(out, "%0*d", DIGITS, 0);
	fputs("\"" MARK, out);
}

static void digits_put(char *text, uint64_t number)
{
	for (int i = DIGITS; i--; number >>= 4)
		text[i] = hexadecimal[number & 15];
}

static bool digits_take(const char *text, uint64_t *number)
{
	*number = 0;
	for (int i = 0; i < DIGITS; i++) {
		const char *digit = memchr(hexadecimal, text[i], sizeof(hexadecimal) - 1);

		if (!digit)
			return false;
		*number = *number << 4 | (digit - hexadecimal);
	}
	return true;
}

/* The digits of the header's own checksum, or NULL. A string cannot hold a MARK unescaped. */
static char *own_digits(char *text, size_t size)
{
	char *mark = memmem(text, size, MARK "\"", strlen(MARK "\""));

	return mark && mark + strlen(MARK "\"") + DIGITS <= text + size ? mark + strlen(MARK "\"")
									: NULL;
}

/* Where the string ends whose contents begin at @at. */
static size_t string_end(const char *text, size_t size, size_t at)
{
	while (at < size && text[at] != '"')
		at += text[at] == '\\' ? 2 : 1;
	return min_u64(at, size);
}

/* The names are the only strings that the outermost object has outside of an inner one. */
static uint64_t hash_around_names(const void *bytes, size_t size)
{
	const char *text = bytes;
	hash_fn *hash = hash_choose();
	size_t piece = 0, depth = 0;
	uint64_t sum = 0;

	for (size_t at = 0; at < size; at++) {
		size_t contents = at + 1;

		depth += (text[at] == '{') - (text[at] == '}');
		if (text[at] != '"')
			continue;
		at = string_end(text, size, contents);
		if (depth == 1) {
			sum += hash(text + piece, contents - piece) * (2 * piece + 1);
			piece = at;
		}
	}
	return sum + hash(text + piece, size - piece) * (2 * piece + 1);
}

void seal_close(char *text, size_t size, const struct tally *tally)
{
	char *own = own_digits(text, size), *sums = strchr(own + STEP_AT, ' ') + 1;

	for (size_t i = 0; i < tally->count; i++)
		digits_put(sums + i * DIGITS, tally->checksums[i].sum);
	digits_put(own, 0);
	digits_put(own + NAMELESS_AT, 0);
	digits_put(own + NAMELESS_AT, hash_around_names(text, size));
	digits_put(own, hash_choose()(text, size));
}

bool seal_is_present(const char *text, size_t size)
{
	return memmem(text, size, MARK, strlen(MARK));
}

/* Whether @digits are those of @hash over the @text, with zeros in their own place. */
static bool matches(char *text, size_t size, char *digits, hash_fn *hash)
{
	uint64_t recorded;

	if (!digits_take(digits, &recorded))
		return false;
	digits_put(digits, 0);
	return hash(text, size) == recorded;
}

enum seal_state seal_check(char *text, size_t size)
{
	char *own = own_digits(text, size);

	if (own && matches(text, size, own, hash_choose()))
		return SEAL_WHOLE;
	if (own && (size_t)(own - text) + STEP_AT <= size &&
	    matches(text, size, own + NAMELESS_AT, hash_around_names))
		return SEAL_RENAMED;
	return SEAL_BROKEN;
}

int seal_fail_damaged(void)
{
	return fail(-EBADMSG, "its header is damaged: it does not match its checksum");
}

static int fail_malformed(void)
{
	return fail(-EINVAL, "its \"" SEAL_KEY "\" does not fit its tensors");
}

int seal_read(const char *value, const struct cumoor_tensor *tensors, size_t count,
	      struct tally **recorded)
{
	size_t needed = 0;
	struct tally *tally;
	uint64_t step;
	char *sums;

	*recorded = NULL;
	if (strlen(value) < DIGITS || strncmp(value + DIGITS, KIND, strlen(KIND)) != 0)
		return 0;
	if (strlen(value) < STEP_AT)
		return fail_malformed();
	step = strtoull(value + STEP_AT, &sums, 10);
	if (!step || step % CHECKSUM_PAGE || *sums++ != ' ')
		return fail_malformed();
	for (size_t i = 0; i < count; i++)
		needed += seal_count(tensors[i].bytes, step);
	if (strlen(sums) != needed * DIGITS)
		return fail_malformed();
	*recorded = tally = tally_new(needed);
	if (!tally)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++)
		seal_add_ranges(tally, tensors[i].offset, tensors[i].bytes, step);
	for (size_t i = 0; i < needed; i++) {
		uint64_t sum;

		if (!digits_take(sums + i * DIGITS, &sum))
			return fail_malformed();
		tally->checksums[i].sum = sum;
	}
	return 0;
}
