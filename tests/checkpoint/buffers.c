// SPDX-License-Identifier: MIT
/* Saving and loading more buffers than there is memory for. */

#include "rig/buffers.h"
#include "checkpoint/checkpoint.h"

#define SIZE (2 * MIB)
#define MOST 16

static struct cumoor_slice slices[MOST];
static uint64_t starts[MOST], length;

static void buffers_make(size_t count)
{
	static const uint64_t each = SIZE / sizeof(uint32_t);

	length = count * each;
	for (size_t i = 0; i < count; i++) {
		starts[i] = i * each;
		slices[i] = (struct cumoor_slice){
			"u", "U32", &length, 1, &starts[i], &each, .buffer = new_buffer(SIZE)
		};
		write_buffer(dev, slices[i].buffer, i + 1, NULL);
	}
}

static void check_and_drop(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		assert_buffer(slices[i].buffer, i + 1);
		cumoor_buffer_unref(slices[i].buffer);
	}
}

/* Turn 1 is in the background. */
TEST_LOOP(buffers_on_the_device_the_host_and_the_disk_save_and_load_within_the_limits, 2)
{
	struct cumoor_request *request = NULL;
	struct cumoor_model *model;

	enter_scratch();
	capture_log();
	configure("CUMOOR_SPILL_DIR", ".");
	configure("CUMOOR_PINNED_LIMIT", "12M");
	start_with_limit("8M");
	buffers_make(MOST);
	ck_assert(info_of(slices[0].buffer).stored && info_of(slices[MOST - 1].buffer).devices);
	OK(_i ? cumoor_save_slices_async(dev, "m", slices, MOST, NULL, NULL, &request)
	      : cumoor_save_slices(dev, "m", slices, MOST, NULL, NULL));
	for (size_t i = 0; i < MOST; i++)
		write_buffer(dev, slices[i].buffer, 0, NULL);
	OK(request ? cumoor_request_wait(request, NULL) : 0);
	OK(cumoor_model_open("m", &model));
	OK(cumoor_load_slices(dev, model, slices, MOST, NULL, NULL, NULL));
	cumoor_model_close(model);
	check_and_drop(MOST);
	ck_assert(stats().peak_reserved_bytes <= 8 * MIB &&
		  pinned_stats().peak_reserved_bytes <= 12 * MIB);
}

TEST(a_buffer_is_saved_from_where_it_is_even_with_no_pinned_memory_left)
{
	struct cumoor_model *model;
	void *rest;

	enter_scratch();
	capture_log();
	configure("CUMOOR_PINNED_LIMIT", "4M");
	start();
	buffers_make(2);
	OK(cumoor_pinned_alloc(0, 4 * MIB, &rest));
	OK(cumoor_save_slices(NULL, "m", slices, 2, NULL, NULL));
	ck_assert(!info_of(slices[0].buffer).host && !moved(dev, CUMOOR_DEVICE_TO_HOST));
	OK(cumoor_pinned_free(rest));
	OK(cumoor_buffer_discard(slices[0].buffer));
	OK(cumoor_buffer_discard(slices[1].buffer));
	OK(cumoor_model_open("m", &model));
	OK(cumoor_load_slices(NULL, model, slices, 2, NULL, NULL, NULL));
	cumoor_model_close(model);
	check_and_drop(2);
}
