/* SPDX-License-Identifier: MIT */
/* Folders and locks, as a save needs them. */
#ifndef CUMOOR_MODEL_FS_H
#define CUMOOR_MODEL_FS_H

#include <stdbool.h>
#include <sys/stat.h>

/* Make a folder's entries durable. */
int folder_sync(const char *path);

/* Make it durably, with any that lead to it. */
int folder_make(const char *path);

/* Call @fn on each name in a folder but "." and "..". False if it could not be read to its end. */
bool folder_walk(const char *path, void (*fn)(const char *folder, const char *name, void *data),
		 void *data);

/*
 * Lock @fd, which was opened as @path, until it is closed. -EAGAIN if another holds it and not
 * @wait, -ENOENT if an earlier holder has removed the file, or why there can be no lock.
 */
int file_lock(int fd, const char *path, bool wait);

/* Where nothing is there, or a link leads to nothing within reach, this gives an st_mode of 0. */
int path_examine(const char *path, bool follow, struct stat *st);

#endif
