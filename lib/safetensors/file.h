/* SPDX-License-Identifier: MIT */
/* Opening a model's files, and recognising those that are something else. */
#ifndef CUMOOR_SAFETENSORS_FILE_H
#define CUMOOR_SAFETENSORS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "stage/tally.h"
#include "sys/containers/array.h"
#include "sys/error.h"
#include "sys/size.h"

/* What the reference implementation allows a header, and so we an index. */
#define MAX_JSON_BYTES 100000000

/* As many tensors take more than that, and tinier entries would take gigabytes to hold. */
#define MAX_ENTRIES 2000000
#define entries_grow(items, room, count)                        \
	((count) < MAX_ENTRIES ? array_grow(items, room, count) \
			       : fail(-EINVAL, "it has more than %s entries", COUNT(MAX_ENTRIES)))

struct model_file {
	char *path;
	int fd;
	uint64_t size;
	struct admission *admission; /* to the page cache; NULL until its model is judged */
};

/* Messages do not name the file: the caller does. */
int model_file_open(struct model_file *file, const char *path);
void model_file_close(struct model_file *file);

/* Note the version that the file's tensors are to be read from. */
int model_file_take_version(struct model_file *file);

/* -ESTALE if the open file, whose own @path this is, has been rewritten since. Errors name it. */
int model_file_check_version(int fd, const char *path);

/* Where the file keeps the checksums that its header records. It frees them. */
struct tally **model_file_checksums(struct model_file *file);

/* A tally that expects those of some of a stored @tensor's bytes. NULL if there are none. */
int model_file_tally(const struct cumoor_tensor *tensor, uint64_t start, uint64_t end,
		     struct tally **tally);

/* Whether its path has come to name another file. */
bool model_file_is_replaced(const struct model_file *file);

/* A malloc'ed copy of a range that is within the file, with a NUL after it. Free it even on
 * failure. */
int model_file_read(const struct model_file *file, uint64_t offset, size_t size, char **bytes);

/* -EINVAL with an explanation if a file that starts with @head is of a known other kind. */
int model_file_refuse_foreign(const char *head, size_t size);

#endif
