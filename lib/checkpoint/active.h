/* SPDX-License-Identifier: MIT */
/* This process's saves that are under way. Those to one place take effect in the order of calls. */
#ifndef CUMOOR_CHECKPOINT_ACTIVE_H
#define CUMOOR_CHECKPOINT_ACTIVE_H

#include "safetensors/names.h"
#include "sys/containers/list.h"

struct active_save {
	struct list link;
	struct path target;
	bool background; /* exit() waits for it */
};

/* @with_driver says that the driver is up, and so must outlast it. */
void active_save_begin(struct active_save *save, bool with_driver);
void active_save_end(struct active_save *save);

/* Whether every earlier save to its target has ended, after waiting up to @ns for that. */
bool active_save_is_next(const struct active_save *save, uint64_t ns);

bool any_save_is_active(void);

/* How long exit() has been waiting; 0 if it has not been called. */
uint64_t exit_wait_ns(void);

#endif
