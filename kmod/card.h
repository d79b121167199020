/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Cards, and which clients use each. The module drives none: to it, a card is a name. */
#ifndef CUMOOR_CARD_H
#define CUMOOR_CARD_H

#include <linux/list.h>

#include "uapi/cumoor_ioctl.h"

struct cgroup;
struct cumoor_account;
struct cumoor_client;

/* It lasts while it has a use. The lists, and all that changes, are under cumoor_ledger_lock. */
struct cumoor_card {
	struct list_head link;
	struct list_head uses;
	char name[CUMOOR_CARD_SIZE];
};

/* One client's use of one card. It lasts until the client ends. */
struct cumoor_card_use {
	struct cumoor_card *card;
	struct list_head card_link;
	struct cumoor_account *account;
	struct list_head account_link;
	u32 number;
	u64 size_bytes; /* of the card, on this client's word */
	u64 bytes;

	enum {
		CUMOOR_SIGNAL_NONE,
		CUMOOR_SIGNAL_SENT,
		CUMOOR_SIGNAL_TAKEN,
	} signal;
	u64 signal_jiffies; /* when it was sent or, if there is none, when the last was answered */
};

int cumoor_card_join(struct cumoor_client *client, struct cumoor_ioc_card_join *join);
struct cumoor_card_use *cumoor_card_use_of(struct cumoor_account *account, u32 number);
struct cumoor_ioc_limit cumoor_card_limit(const char *name, u64 size_bytes);

/*
 * Whether @name is the card's own, or that of the card which it is a slice of. A card without
 * a name stands for any.
 */
bool cumoor_card_is_part_of(const struct cumoor_card *card, const char *name);

/*
 * These need cumoor_ledger_lock. The bytes are those of the clients in and below @cgroup: on one
 * card, on all that are part of @name, and on the card where they have the most.
 */
u64 cumoor_card_bytes(const struct cumoor_card *card, struct cgroup *cgroup);
u64 cumoor_cards_bytes(const char *name, struct cgroup *cgroup);
u64 cumoor_cards_most_bytes(struct cgroup *cgroup);
void cumoor_cards_leave(struct cumoor_account *account);

#endif
