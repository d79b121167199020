/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The tree under /sys/class/misc/cumoor, as Documentation/ABI describes it. */
#ifndef CUMOOR_SYSFS_H
#define CUMOOR_SYSFS_H

#include <linux/sysfs.h>

struct cumoor_client;
struct cumoor_pin;

extern const struct attribute_group *cumoor_sysfs_groups[];
extern struct kobject *cumoor_clients_dir;

int cumoor_sysfs_init(struct kobject *root);
void cumoor_sysfs_exit(void);

/* These add to the dirs of the client or the pin, which its owner removes, after failure too. */
int cumoor_sysfs_add_client(struct cumoor_client *client);
int cumoor_sysfs_add_pin(struct cumoor_pin *pin);

int cumoor_sysfs_add_device(struct cumoor_client *client, unsigned int index);

#endif
