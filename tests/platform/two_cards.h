/* SPDX-License-Identifier: MIT */
/* The state of the stand-in driver, which a test reads and sets. */
#ifndef CUMOOR_PLATFORM_TWO_CARDS_H
#define CUMOOR_PLATFORM_TWO_CARDS_H

#include <stdbool.h>

#define CARDS 2
#define CARD_BYTES 4096

struct two_cards {
	unsigned char memory[CARDS][CARD_BYTES]; /* behaves as mapped pages do */
	bool opened[CARDS];
	bool peers, too_many_peers;
	bool capturing; /* every stream is */
};

#endif
