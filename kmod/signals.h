/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The one thing that clients can tell each other: that a card is full. */
#ifndef CUMOOR_SIGNALS_H
#define CUMOOR_SIGNALS_H

#include <linux/poll.h>

struct cumoor_account;
struct cumoor_card_use;

int cumoor_signal_send(const struct cumoor_card_use *sender, bool within_budget);
u64 cumoor_signals_take(struct cumoor_account *account);
__poll_t cumoor_signals_poll(struct file *file, struct poll_table_struct *table);

#endif
