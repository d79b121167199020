/* SPDX-License-Identifier: MIT */
/* Finding this installation's other files, wherever it has been moved. */
#ifndef CUMOOR_LAUNCH_INSTALLATION_H
#define CUMOOR_LAUNCH_INSTALLATION_H

#define HOOK_FOLDER "share/cumoor/python"
#define LAYER_FILE "libcumoor-preload.so"

/* Each gives an absolute path for the caller to free, or NULL if the file is missing. */
char *installation_hook(void);
char *installation_layer(void);

#endif
