/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Records: what the clients in a subtree of cgroup v2 have done, including those that are gone. */
#ifndef CUMOOR_RECORD_H
#define CUMOOR_RECORD_H

#include "uapi/cumoor_ioctl.h"

struct cgroup;
struct cumoor_account;

int cumoor_record_read(struct cgroup *cgroup, struct cumoor_ioc_record *figures);

/* These need cumoor_ledger_lock. @unaccounted_bytes are about to be pinned without the module. */
void cumoor_record_note_peaks(struct cgroup *cgroup, u64 unaccounted_bytes);
void cumoor_record_note_end(const struct cumoor_account *account);

#endif
