// SPDX-License-Identifier: MIT
/* The owner file that the second of two ranks has left for their commit. */

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <utime.h>

#include "fuzz/target.h"

static void save_as(const char *folder, unsigned int rank)
{
	static const uint64_t size = 3;
	struct cumoor_save_options options = { sizeof(options), .rank = rank, .ranks = 2,
					       .stamp = "s" };
	struct cumoor_entry entry = { rank ? "b" : "a", "U8", &size, 1, "abc" };

	REQUIRE(!cumoor_save(NULL, folder, &entry, 1, &options, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char folder[300], pattern[400];
	struct cumoor_model *model;
	glob_t found;
	int err;

	snprintf(folder, sizeof(folder), "%s/f", own_folder());
	snprintf(pattern, sizeof(pattern), "%s/.cumoor*/*1-of-2.s/lease", folder);
	save_as(folder, 0);
	save_as(folder, 1);
	REQUIRE(!glob(pattern, 0, NULL, &found) && found.gl_pathc == 1);
	/* Its time says when the save began. */
	REQUIRE(!utime(put_file(found.gl_pathv[0] + strlen(own_folder()) + 1, data, size), NULL));
	globfree(&found);
	err = cumoor_save_commit(folder, "s", 2);
	REQUIRE(err != -ENOMEM && !(err && size == 1 && *data == '1'));
	if (err)
		return 0;
	REQUIRE(!cumoor_model_open(folder, &model) && cumoor_model_count(model) == 2);
	cumoor_model_close(model);
	return 0;
}
