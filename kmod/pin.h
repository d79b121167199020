/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* A pin: pages held in place, and a watch on the addresses that they were found at. */
#ifndef CUMOOR_PIN_H
#define CUMOOR_PIN_H

#include <linux/mmu_notifier.h>

#include "uapi/cumoor_ioctl.h"

struct cumoor_client;

/* Constant from creation to destruction. What changes is its word in the client's states. */
struct cumoor_pin {
	struct cumoor_client *client;
	u32 id;
	char label[CUMOOR_LABEL_SIZE];
	unsigned long start;
	unsigned long page_count;
	u64 bytes; /* as charged */
	struct page **pages;
	struct mmu_interval_notifier notifier;
	struct list_head dirs;
	u64 node_bytes[]; /* nr_node_ids of them */
};

/*
 * A new pin is its creator's alone, to destroy or to publish. Once it is published, any thread of
 * the client may unpin it.
 */
struct cumoor_pin *cumoor_pin_create(struct cumoor_client *client,
				     const struct cumoor_ioc_pin *request);
void cumoor_pin_destroy(struct cumoor_pin *pin);
int cumoor_pin_publish(struct cumoor_pin *pin);

int cumoor_unpin(struct cumoor_client *client, u32 id);
void cumoor_unpin_all(struct cumoor_client *client);

#endif
