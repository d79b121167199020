// SPDX-License-Identifier: MIT
/* A trace, plain or gzip. The tool's reader is linked in, and its way out leads back to here. */

#include "cumoor/trace.h"

#include <setjmp.h>

#include "fuzz/target.h"

static jmp_buf refused;

void die(const char *format, ...)
{
	longjmp(refused, 1);
}

void *allocate(size_t count, size_t size)
{
	return calloc(count + 1, size);
}

/* With nothing to spare, so that a sanitizer sees every overrun. */
void *grow(void *items, size_t count, size_t size)
{
	return reallocarray(items, count + 1, size);
}

/* What a replay relies on. */
static void check_trace(const struct trace *trace)
{
	bool *live = allocate(trace->allocations, sizeof(*live));
	uint64_t bytes = 0, peak = 0;

	for (size_t i = 0; i < trace->count; i++) {
		const struct trace_event *event = &trace->events[i];

		REQUIRE(event->block < trace->allocations && event->stream < trace->streams);
		REQUIRE(live[event->block] == (event->kind != 'a') && trace->notes[i].tag);
		live[event->block] = event->kind != 'f';
		if (event->kind == 'a')
			REQUIRE(!__builtin_add_overflow(bytes, event->size, &bytes));
		bytes -= event->kind == 'f' ? event->size : 0;
		peak = larger(peak, bytes);
	}
	REQUIRE(!bytes && peak == trace->peak_live && trace->streams <= MAX_STREAMS);
	free(live);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct trace trace;

	if (!setjmp(refused)) {
		trace_read(&trace, put_file("trace", data, size));
		trace_complete(&trace);
		check_trace(&trace);
	}
	trace_free(&trace);
	return 0;
}
