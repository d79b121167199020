// SPDX-License-Identifier: MIT
/* A load through a folder and its index, from the library's first call on. */

#include "faults/sweep.h"

#define SIZE (640 * KIB)
#define PARTS 4

static unsigned char *bytes, column[SIZE / 2];
static struct cumoor_part parts[PARTS];

static void set_up(void)
{
	bytes = random_bytes(SIZE + 8, 1);
	for (size_t row = 0; row < 640; row++)
		memcpy(column + row * KIB / 2, bytes + row * KIB + KIB / 2, KIB / 2);
	write_safetensors("m/one.safetensors",
			  "{'__metadata__':{'format':'pt'},"
			  "'a':{'dtype':'U8','shape':[655360],'data_offsets':[0,655360]},"
			  "'b':{'dtype':'U8','shape':[3],'data_offsets':[655360,655363],'x':[1]},"
			  "'c':{'dtype':'U8','shape':[5],'data_offsets':[655363,655368]}}",
			  bytes, SIZE + 8);
	write_safetensors("m/two.safetensors",
			  "{'\\u00e9_outgrows_a_small_buffer_or_two':"
			  "{'dtype':'U8','shape':[640,1024],'data_offsets':[0,655360]}}",
			  bytes, SIZE);
	write_text("m/model.safetensors.index.json",
		   "{\"metadata\":{\"total_size\":1310728},\"weight_map\":{"
		   "\"a\":\"one.safetensors\",\"b\":\"one.safetensors\",\"c\":\"one.safetensors\","
		   "\"\\u00e9_outgrows_a_small_buffer_or_two\":\"two.safetensors\"}}");
}

static int load(const struct cumoor_model *model)
{
	for (size_t i = 0; i < PARTS; i++)
		parts[i] = (struct cumoor_part){ .tensor = cumoor_model_tensor(model, i) };
	TRY(cumoor_part_shard(&parts[3], 1, 1, 2));
	return cumoor_load(dev, parts, PARTS, NULL, NULL, NULL);
}

static int attempt(void)
{
	struct cumoor_model *model;
	int err;

	memset(parts, 0, sizeof(parts));
	TRY(cumoor_device_get(0, &dev));
	TRY(cumoor_model_open("m", &model));
	err = load(model);
	cumoor_model_close(model);
	return err;
}

static void check(int err)
{
	const void *expected[PARTS] = { bytes, bytes + SIZE, bytes + SIZE + 3, column };
	static const size_t sizes[PARTS] = { SIZE, 3, 5, SIZE / 2 };

	for (size_t i = 0; i < PARTS; i++) {
		HOLDS(!parts[i].ptr == !!err);
		if (!err)
			assert_holds(parts[i].ptr, expected[i], sizes[i], NULL);
	}
	for (size_t i = 0; i < PARTS && !err; i++)
		release(parts[i].ptr, NULL);
}

SWEEP(a_load_is_right_or_leaves_nothing, set_up, NULL, attempt, check)
