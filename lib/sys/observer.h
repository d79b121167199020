/* SPDX-License-Identifier: MIT */
/* How the lower layers tell stats/ what happens, since they may not call it. */
#ifndef CUMOOR_SYS_OBSERVER_H
#define CUMOOR_SYS_OBSERVER_H

#include "sys/util.h"

struct cumoor_device;
struct pool;

/* None of these is called with a lock of the pool. */
struct observer {
	/* The settings have been read. An error keeps the library from starting. */
	int (*starting)(void);
	/* The process is about to hold memory. This may come again. */
	void (*memory_opened)(void);
	/* Set the thread's message to why @pool has no room for @size bytes. */
	void (*explain_full)(struct pool *pool, size_t size, bool over_budget);

	/* For CUMOOR_TRACE. The first gives the block an ID, which is never 0. */
	uint64_t (*allocated)(int device, size_t size, unsigned int stream, const char *tag,
			      const char *place, uint64_t reserved);
	void (*used)(uint64_t id, unsigned int stream);
	void (*freed)(uint64_t id, unsigned int stream, bool cached);
};

/* Likewise, how they reach the other processes on the card of @dev, which share/ knows. */
struct neighbours {
	/* This one is about to hold memory there. This may come again. */
	void (*join)(struct cumoor_device *dev);
	/*
	 * Ask for idle memory, so that the card, and any limit that they share, have @size bytes
	 * free. True if it is worth trying again. A NULL @dev is pinned memory.
	 */
	bool (*make_room)(struct cumoor_device *dev, uint64_t size);
	/* Add those that this user may see to the thread's message, with what they hold, if any. */
	bool (*name)(struct cumoor_device *dev);
};

/* Set when the library is loaded. */
extern struct observer observer;
extern struct neighbours neighbours;

#endif
