/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The tree under /sys/class/misc/cumoor, as Documentation/ABI describes it. */
#ifndef CUMOOR_SYSFS_H
#define CUMOOR_SYSFS_H

#include "dir.h"

struct cumoor_budget;
struct cumoor_card_use;
struct cumoor_client;
struct cumoor_pin;

extern const struct attribute_group *cumoor_sysfs_groups[];
extern struct kobject *cumoor_clients_dir, *cumoor_budgets_dir;

int cumoor_sysfs_init(struct kobject *root);
void cumoor_sysfs_exit(void);

/* For a directory that only @owner, root and the monitoring group may enter. */
struct cumoor_access cumoor_sysfs_access(kuid_t owner);

/* These add to the dirs of their subject, which its owner removes, after failure too. */
int cumoor_sysfs_add_client(struct cumoor_client *client);
int cumoor_sysfs_add_pin(struct cumoor_pin *pin);
int cumoor_sysfs_add_budget(struct cumoor_budget *budget);

/* These add to the client's dirs, but only if they succeed. */
int cumoor_sysfs_add_device(struct cumoor_client *client, unsigned int index);
int cumoor_sysfs_add_card(struct cumoor_client *client, const struct cumoor_card_use *use);

#endif
