// SPDX-License-Identifier: MIT
#include "record.h"

#include <inttypes.h>

static void print_size(FILE *out, const char *before, uint64_t bytes, const char *after)
{
	char text[CUMOOR_SIZE_TEXT];

	fprintf(out, "%s%s %s", before, cumoor_size_format(bytes, text), after);
}

void record_print(FILE *out, const struct cumoor_record *record)
{
	const uint64_t *moved = record->moved_bytes;
	uint64_t refusals = record->device_refusals + record->pinned_refusals;
	const struct {
		uint64_t bytes;
		const char *way;
	} ways[] = {
		{ moved[CUMOOR_HOST_TO_DEVICE] + moved[CUMOOR_FILE_TO_DEVICE], "in" },
		{ moved[CUMOOR_DEVICE_TO_HOST] + moved[CUMOOR_DEVICE_TO_FILE], "out" },
		{ moved[CUMOOR_PEER_TO_DEVICE], "between devices" },
		{ moved[CUMOOR_FILE_TO_HOST] + moved[CUMOOR_HOST_TO_FILE],
		  "between files and the host" },
	};

	print_size(out, "peak ", record->peak_device_bytes, "of device memory");
	print_size(out, ", ", record->peak_pinned_bytes, "pinned");
	fprintf(out, "; %" PRIu64 " refusal%s", refusals, refusals == 1 ? "" : "s");
	if (record->pinned_refusals)
		fprintf(out, " (%" PRIu64 " of pinned memory)", record->pinned_refusals);
	for (size_t i = 0; i < sizeof(ways) / sizeof(ways[0]); i++)
		if (ways[i].bytes)
			print_size(out, "; ", ways[i].bytes, ways[i].way);
}

void record_print_json(FILE *out, const struct cumoor_record *record)
{
	static const char *const directions[CUMOOR_DIRECTIONS] = {
		[CUMOOR_HOST_TO_DEVICE] = "host_to_device",
		[CUMOOR_DEVICE_TO_HOST] = "device_to_host",
		[CUMOOR_PEER_TO_DEVICE] = "peer_to_device",
		[CUMOOR_FILE_TO_DEVICE] = "file_to_device",
		[CUMOOR_DEVICE_TO_FILE] = "device_to_file",
		[CUMOOR_FILE_TO_HOST] = "file_to_host",
		[CUMOOR_HOST_TO_FILE] = "host_to_file",
	};

	fprintf(out, "\"peak_device_bytes\": %" PRIu64 ", ", record->peak_device_bytes);
	fprintf(out, "\"peak_pinned_bytes\": %" PRIu64 ", ", record->peak_pinned_bytes);
	fprintf(out, "\"device_refusals\": %" PRIu64 ", ", record->device_refusals);
	fprintf(out, "\"pinned_refusals\": %" PRIu64 ", ", record->pinned_refusals);
	fputs("\"moved_bytes\": {", out);
	for (int i = 0; i < CUMOOR_DIRECTIONS; i++)
		fprintf(out, "%s\"%s\": %" PRIu64, i ? ", " : "", directions[i],
			record->moved_bytes[i]);
	fputc('}', out);
}
