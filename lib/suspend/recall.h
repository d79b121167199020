/* SPDX-License-Identifier: MIT */
/* Bringing overflow home: device pages take the place of host pages, at the same addresses. */
#ifndef CUMOOR_SUSPEND_RECALL_H
#define CUMOOR_SUSPEND_RECALL_H

/* For one thread to call often, while no context can end. It acts only behind a gate. */
void recall_if_due(void);

#endif
