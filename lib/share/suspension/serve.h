/* SPDX-License-Identifier: MIT */
/* This process's side of being suspended from outside. All of these need control_serving. */
#ifndef CUMOOR_SHARE_SUSPENSION_SERVE_H
#define CUMOOR_SHARE_SUSPENSION_SERVE_H

#include "share/control/message.h"

/* Carry out a request of @kind, which is CONTROL_CHECK or one of those after it. */
int suspension_serve(enum control_kind kind, struct control_answer *answer);

/* End a hold that has not been renewed. */
void suspension_tick(void);

/* Whether a request has the process held or suspended, so that only another can let it go on. */
bool suspension_pauses(void);

#endif
