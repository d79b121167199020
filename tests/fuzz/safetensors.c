// SPDX-License-Identifier: MIT
/* A safetensors file. One that starts with '{' is also tried as a header, a newline and data. */

#define XXH_INLINE_ALL
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "fuzz/target.h"

#define BEFORE_CHECKSUM "\t \t\t  \t \""
#define DIGITS 16

/* No mutation would get past the header's own checksum. */
static void mend_checksum(uint8_t *header, size_t length)
{
	uint8_t *at = memmem(header, length, BEFORE_CHECKSUM, strlen(BEFORE_CHECKSUM));
	char digits[DIGITS + 1];

	if (!at || at + strlen(BEFORE_CHECKSUM) + DIGITS > header + length)
		return;
	at += strlen(BEFORE_CHECKSUM);
	memset(at, '0', DIGITS);
	snprintf(digits, sizeof(digits), "%016" PRIx64, (uint64_t)XXH3_64bits(header, length));
	memcpy(at, digits, DIGITS);
}

/* Mutations seldom keep a length in step with what it measures. */
static void try_with_length(const uint8_t *data, size_t size)
{
	const uint8_t *newline = memrchr(data, '\n', size);
	uint64_t length = newline ? (size_t)(newline + 1 - data) : size;
	uint8_t *file = malloc(sizeof(length) + size);

	memcpy(file, &length, sizeof(length));
	memcpy(file + sizeof(length), data, size);
	mend_checksum(file + sizeof(length), length);
	try_model(put_file("model.safetensors", file, sizeof(length) + size));
	free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	try_model(put_file("model.safetensors", data, size));
	if (size && *data == '{')
		try_with_length(data, size);
	return 0;
}
