/* SPDX-License-Identifier: MIT */
/* Standing in front of the program's own handling of SIGTSTP and SIGCONT. For one thread's use. */
#ifndef CUMOOR_SHARE_SUSPENSION_HANDLERS_H
#define CUMOOR_SHARE_SUSPENSION_HANDLERS_H

#include <semaphore.h>
#include <stdbool.h>

/* What has come. The program has had each SIGCONT, but no SIGTSTP yet. */
struct signals_heard {
	sem_t any;
	_Atomic bool stop;	    /* cleared by whoever acts on it */
	_Atomic bool from_terminal; /* of the last stop */
	_Atomic bool continued;	    /* since then */
};

extern struct signals_heard signals_heard;

/* Get in front of whatever the program has now. A SIGTSTP that it ignores is left so. */
void handler_install(int signal);

/* Give the signal back to the program. */
void handler_remove(int signal);

#endif
