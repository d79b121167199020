// SPDX-License-Identifier: MIT
#include "stage/pieces.h"

#include "pool/pinned.h"
#include "sys/settings.h"

#define WORTH_SCATTERING 8

static size_t up_to_next_registration(const char *ptr)
{
	return PINNED_PIECE - (uintptr_t)ptr % PINNED_PIECE;
}

static int send_piece(struct cumoor_device *dev, const struct cumoor_piece *piece, cumoor_stream s)
{
	int err = 0;

	for (size_t at = 0, size; at < piece->size && !err; at += size) {
		const char *src = (const char *)piece->src + at;
		char *dst = (char *)piece->dst + at;

		size = min_u64(up_to_next_registration(dst), up_to_next_registration(src));
		size = min_u64(size, piece->size - at);
		err = device_call(dev, copy, dst, src, size, s);
	}
	return err;
}

int pieces_send(struct cumoor_device *dev, struct cumoor_piece *pieces, size_t count,
		cumoor_stream s)
{
	size_t small = 0;
	int err = 0;

	for (size_t i = 0; i < count && !err; i++) {
		if (pieces[i].size < SMALL_PIECE)
			pieces[small++] = pieces[i];
		else
			err = send_piece(dev, &pieces[i], s);
	}
	if (!err && small >= WORTH_SCATTERING && dev->ops->scatter && settings.pinning) {
		err = device_call(dev, scatter, pieces, small, s);
		if (err != -ENOTSUP)
			return err;
		err = 0;
	}
	for (size_t i = 0; i < small && !err; i++)
		err = send_piece(dev, &pieces[i], s);
	return err;
}
