// SPDX-License-Identifier: MIT
/* An index, beside the shards "one" and "two", which both have a tensor "b". */

#include <stdio.h>

#include "fuzz/target.h"

static void put_shard(const char *name, char first, char second)
{
	char file[256];
	uint64_t length =
		sprintf(file + sizeof(length),
			"{\"%c\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]},"
			"\"%c\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[1,2]}}12",
			first, second) -
		2;

	memcpy(file, &length, sizeof(length));
	put_file(name, file, sizeof(length) + length + 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static bool ready;

	if (!ready) {
		put_shard("one", 'a', 'b');
		put_shard("two", 'b', 'c');
		ready = true;
	}
	try_model(put_file("model.safetensors.index.json", data, size));
	return 0;
}
