// SPDX-License-Identifier: MIT
/* A size as a setting gives it. What is read must survive being written and read again. */

#include <errno.h>

#include "fuzz/target.h"

static void check_round_trip(uint64_t bytes)
{
	char text[CUMOOR_SIZE_TEXT];
	uint64_t again;

	REQUIRE(!cumoor_size_parse(cumoor_size_format(bytes, text), &again));
	REQUIRE((again > bytes ? again - bytes : bytes - again) <= bytes / 19);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);
	uint64_t bytes = 0;
	int err = cumoor_size_parse(text, &bytes);

	REQUIRE(!err || (err == -EINVAL && !bytes && *cumoor_error()));
	if (!err && !text[strspn(text, "0123456789")])
		REQUIRE(bytes == strtoull(text, NULL, 10));
	check_round_trip(bytes);

	/* This one takes percentages too. */
	REQUIRE(!cumoor_configure("CUMOOR_DEVICE_LIMIT", text) || err);
	free(text);
	return 0;
}
