/* SPDX-License-Identifier: MIT */
/* The variables that make a rank's Python interpreters load cumoor's start-up hook. */
#ifndef CUMOOR_LAUNCH_PYTHON_H
#define CUMOOR_LAUNCH_PYTHON_H

#include "launch/draft.h"

void python_export(struct draft *draft);

#endif
