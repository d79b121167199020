// SPDX-License-Identifier: MIT
#include "trace/replayer.h"

#include <string.h>

#include "common/command.h"

void replayer_open(struct replayer *replayer, const struct trace *trace, struct cumoor_device *dev,
		   bool attach)
{
	*replayer = (struct replayer){
		.trace = trace,
		.dev = dev,
		.streams = allocate(trace->total.streams, sizeof(cumoor_stream)),
		.blocks = allocate(trace->total.blocks, sizeof(void *)),
	};
	/* It makes no captures, so the pool can fence the device as it does under the layer. */
	cumoor_captures_report(0);
	for (size_t i = 0; i < trace->total.streams; i++) {
		check(cumoor_stream_create(dev, &replayer->streams[i]));
		if (attach)
			check(cumoor_stream_attach(dev, replayer->streams[i]));
	}
}

void replayer_close(struct replayer *replayer)
{
	for (size_t i = 0; i < replayer->trace->total.streams; i++)
		check(cumoor_stream_destroy(replayer->dev, replayer->streams[i]));
	free(replayer->streams);
	free(replayer->blocks);
}

void replayer_run(const struct replayer *replayer, size_t first, size_t end)
{
	const struct trace_event *events = replayer->trace->events;
	struct cumoor_device *dev = replayer->dev;

	for (size_t i = first; i < end; i++) {
		cumoor_stream s = replayer->streams[events[i].stream];
		void **block = &replayer->blocks[events[i].block];
		int err;

		if (events[i].kind == 'a')
			err = cumoor_alloc(dev, events[i].size, s, block);
		else if (events[i].kind == 'f' && events[i].cached)
			err = cumoor_free_cached(dev, *block);
		else if (events[i].kind == 'f')
			err = cumoor_free(dev, *block, s);
		else
			err = cumoor_use(dev, *block, s);
		if (err)
			die("%s: line %zu: %s", replayer->trace->path,
			    replayer->trace->notes[i].line, cumoor_error());
		if (events[i].kind == 'f')
			*block = NULL;
	}
}

void replayer_free_rest(const struct replayer *replayer)
{
	for (size_t i = 0; i < replayer->trace->total.blocks; i++)
		check(cumoor_free(replayer->dev, replayer->blocks[i], replayer->streams[0]));
}

uint64_t limit_argument(const char *text, const struct trace *trace)
{
	char *end;
	double factor = strtod(text, &end);

	if (strcmp(end, "x") != 0)
		return size_argument("--limit", text);
	if (!(factor > 0 && factor * (double)trace->total.peak_live < 0x1p62))
		usage_error("--limit: \"%s\" is not a multiple such as 1.02x", text);
	return (uint64_t)(factor * (double)trace->total.peak_live);
}
