/* SPDX-License-Identifier: MIT */
/* The place of a thread that runs Python: the innermost line that is the user's own. */
#ifndef CUMOOR_PLACE_PYTHON_H
#define CUMOOR_PLACE_PYTHON_H

/* NO_PLACE if the thread has no frames. The interpreter must be linked. */
unsigned int python_place(void);

#endif
