// SPDX-License-Identifier: MIT
/* A safetensors file. One that starts with '{' is also tried as a header, a newline and data. */

#include "fuzz/target.h"

/* Mutations seldom keep a length in step with what it measures. */
static void try_with_length(const uint8_t *data, size_t size)
{
	const uint8_t *newline = memrchr(data, '\n', size);
	uint64_t length = newline ? (size_t)(newline + 1 - data) : size;
	uint8_t *file = malloc(sizeof(length) + size);

	memcpy(file, &length, sizeof(length));
	memcpy(file + sizeof(length), data, size);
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
