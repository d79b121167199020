/* SPDX-License-Identifier: MIT */
/* The cards, and using the library in their primary contexts, which stay the program's. */
#ifndef CUMOOR_PRELOAD_CARDS_H
#define CUMOOR_PRELOAD_CARDS_H

#include "preload/layer.h"

#define MAX_CARDS 64

struct card {
	_Atomic CUcontext primary; /* NULL unless it is known to be active */

	/* These are set when it is borrowed, `dev` last. */
	cumoor_stream quiet;  /* the layer's own; nothing that the program queues is ever on it */
	bool copies_directly; /* from pageable memory, as with Grace */
	bool maps_host;	      /* kernels reach registered memory at its host address */
	struct cumoor_device *_Atomic dev;

	_Atomic bool plain; /* its pool has no pages, so it serves no call of the driver's */
	_Atomic bool has_peers;
	_Atomic uint64_t
		peers_asked; /* a bit for each card that the program has enabled as a peer */
	_Atomic uint64_t pooled, most_pooled; /* bytes of pool blocks that the layer gave out */
};

extern struct card cards[MAX_CARDS];
extern _Atomic int cards_active; /* how many have a `primary` */

/* Where a call is made. */
struct place {
	CUcontext context;
	int card;
};

/* False if the driver must answer, since there is no such context. */
bool place_of_thread(struct place *place);
bool place_of_stream(CUstream s, struct place *place);
bool place_of_context(CUcontext context, struct place *place);

/* NULL if it is not active. This never creates one. */
CUcontext card_primary(int card);

/* After cuDevicePrimaryCtxRetain(), whose @result it returns. Only the pool needs to know. */
CUresult card_note_retained(CUresult result, int card);

/* NULL unless its primary context is active, and the library can work there. */
struct card *card_borrow(int card);

/* The same, if @place is that context. */
struct card *card_borrow_at(struct place place);

/* Its primary context has been destroyed. */
void card_forget(int card);

#endif
