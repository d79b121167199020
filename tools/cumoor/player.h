/* SPDX-License-Identifier: MIT */
/* Playing a trace on the pool. */
#ifndef CUMOOR_CUMOOR_PLAYER_H
#define CUMOOR_CUMOOR_PLAYER_H

#include "trace.h"

struct player {
	const struct trace *trace;
	struct cumoor_device *dev;
	cumoor_stream *streams;
	void **blocks;
};

/* With a stream of its own for each of the trace's. */
void player_open(struct player *player, const struct trace *trace, struct cumoor_device *dev,
		 bool attach);
void player_close(struct player *player);

/* Play the window from @first up to @end. Returns how far it got; a failure leaves its message. */
size_t player_run(const struct player *player, size_t first, size_t end);

/* The same, but a failure ends the process, naming its line. */
void player_must_run(const struct player *player, size_t first, size_t end);

/* Free the blocks that are still live. */
void player_free_rest(const struct player *player);

/* A size, or a multiple of the trace's peak live bytes such as "1.02x". */
uint64_t limit_argument(const char *text, const struct trace *trace);

#endif
