/* SPDX-License-Identifier: MIT */
/*
 * Deleting large files off the caller's thread. It is not the removal of a name that is slow, but
 * the freeing of blocks, which waits for the file's last user. So a file is mapped before its name
 * goes, and another thread unmaps it. If the process ends first, the kernel does.
 */
#ifndef CUMOOR_CHECKPOINT_DISPOSAL_H
#define CUMOOR_CHECKPOINT_DISPOSAL_H

struct disposal;

/*
 * @path, which is in @folder, is about to be removed or replaced. @disposal starts as NULL. Where
 * this does not pay or does not work, it does nothing, and the removal takes its time.
 */
void disposal_add(struct disposal **disposal, const char *folder, const char *path);

/* Let the files go once this process's saves pause, and free @disposal. NULL is ignored. */
void disposal_start(struct disposal *disposal);

/* Wait for this process's disposals, and for those of the machine's others in @folder. */
void disposal_wait(const char *folder);

#endif
