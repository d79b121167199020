/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The calls of uapi/cumoor_ioctl.h: their arguments are copied and checked here. */
#ifndef CUMOOR_IOCTL_H
#define CUMOOR_IOCTL_H

struct file;

long cumoor_ioctl(struct file *file, unsigned int cmd, unsigned long arg);

#endif
