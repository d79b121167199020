/* SPDX-License-Identifier: MIT */
/*
 * The client of cumoor.ko, and the statistics area. Without the module the area is a memfd, and
 * pins are only counted.
 */
#ifndef CUMOOR_SYS_MODULE_H
#define CUMOOR_SYS_MODULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cumoor.h"
#include "cumoor_ioctl.h"
#include "cumoor_stats.h"

/* Host memory that the device may reach, as the ledger has it. Starts zeroed. */
struct pin {
	size_t size;
	uint32_t id;
	enum {
		PIN_NONE,
		PIN_UNACCOUNTED,
		PIN_PINNED,
		PIN_CHARGED
	} kind;
};

/* Whether this process is a client. The first call here tries to make it one. */
bool module_attached(void);

/* NULL if not even a memfd could be made. */
struct cumoor_stats_area *module_stats_area(void);

/* Map the second area, once. NULL if there is none. */
struct cumoor_stats_places *module_map_places(void);

/* Have sysfs show a device of the statistics area. */
void module_show_device(int index);

/*
 * Pin a range, or for a NULL @ptr charge memory that the driver pins. Where memlock refuses, this
 * warns once and succeeds, with the bytes unaccounted. -EDQUOT where a budget refuses.
 * -EMFILE for too many clients or pins, since callers take -ENOSPC for a full pool or disk.
 */
int module_pin(void *ptr, size_t size, const char *label, struct pin *pin);
void module_unpin(struct pin *pin);

/* -EDQUOT if a budget has no room for @size more, which saves populating memory in vain. */
int module_check_budget(size_t size);

/* The same, for whole pages that are really wanted: the budget counts a refusal. */
int module_try_budget(size_t size);

/* -EDQUOT, with a message that has the budget's numbers. */
int module_fail_budget(size_t size);

/* Whether the range's addresses may lead to other pages by now. This makes no system call. */
bool pin_is_stale(const struct pin *pin);

/*
 * Enter a card of @size bytes in the module's ledger, under its PCI address; a slice adds a slash
 * and its own name. Returns the @card for the calls below, which is the same for the same name. It
 * is 0 where there is no such ledger, and then they do nothing. -EMFILE, or the like, if the module
 * is there and may have a budget, but has no room for this process.
 */
int module_card_join(const char *name, uint64_t size);

/* -EDQUOT, with no message, where a budget refuses. */
int module_card_charge(int card, uint64_t bytes);
void module_card_uncharge(int card, uint64_t bytes);

/* The budget with the least room, and what all of its processes hold. False if there is none. */
bool module_card_budget(int card, uint64_t *limit, uint64_t *used);

/* The same without making this process a client. A NULL @name asks whether any card has one. */
bool module_card_budget_peek(const char *name, uint64_t size, uint64_t *limit, uint64_t *used);

/* Likewise, whether pins have a budget. */
bool module_pin_budget_peek(void);

/*
 * Signal the card's other clients, or if the caller is @over_budget, those that share its budget.
 * True while it is worth calling again, because one has yet to answer.
 */
bool module_card_full(int card, bool over_budget);

/*
 * The cards that a neighbour found full, as bit @card - 1. Each call answers the signals that the
 * last one took. From the first call on, the descriptor polls readable while there are new ones.
 */
uint64_t module_take_signals(void);
int module_signal_fd(void); /* -1 without the module */

/* Add to the job's record. These make no system call. */
void module_note_refusals(bool pinned, int change);
void module_note_moved(enum cumoor_direction direction, uint64_t bytes);

/* All pins, whether or not the module knows them. */
extern _Atomic uint64_t module_pinned_bytes;

#endif
