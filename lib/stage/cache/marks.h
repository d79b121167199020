/* SPDX-License-Identifier: MIT */
/*
 * How a process shows the others of its machine what it is doing with a file. A mark is a read
 * lock on one byte of the folder /dev/shm. That needs no launcher and no right to write, blocks
 * nobody, and goes when the process does. A lock on the file itself would go to its server, and
 * make an NFS client forget what it has cached.
 *
 * Marks only save work, so nothing here fails: without the folder, nobody sees anyone's.
 */
#ifndef CUMOOR_STAGE_CACHE_MARKS_H
#define CUMOOR_STAGE_CACHE_MARKS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* A file's own mark. The next ones are for its parts. */
uint64_t mark_of_file(const struct stat *st);

/* Each descriptor that this returns is an owner of marks. */
int marks_open(void);
void marks_close(int owner);

void mark_set(int owner, uint64_t mark);
void mark_clear(int owner, uint64_t mark);
bool mark_is_set_by_another(int owner, uint64_t mark);

#endif
