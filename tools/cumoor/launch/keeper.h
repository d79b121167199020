/* SPDX-License-Identifier: MIT */
/* The process that keeps a command's ledger, and reports its record however the command ends. */
#ifndef CUMOOR_TOOL_LAUNCH_KEEPER_H
#define CUMOOR_TOOL_LAUNCH_KEEPER_H

#include <cumoor.h>

/*
 * The caller is about to become @command. The record goes to standard error for a @summary, and to
 * the file @log unless that is "". With either, this returns in a child, whose parent ends only
 * once the record is written. It does nothing for a plan that has no ledger.
 */
void keeper_start(const struct cumoor_plan *plan, bool summary, const char *log, char **command);

#endif
