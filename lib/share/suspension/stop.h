/* SPDX-License-Identifier: MIT */
/* CUMOOR_SUSPEND_ON_STOP: a process that suspends on SIGTSTP, and resumes on SIGCONT. */
#ifndef CUMOOR_SHARE_SUSPENSION_STOP_H
#define CUMOOR_SHARE_SUSPENSION_STOP_H

/* Begin to, if the setting is on. Call it once. */
void stops_watch(void);

#endif
