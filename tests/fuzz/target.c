// SPDX-License-Identifier: MIT
#include "fuzz/target.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[256];

void broken(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s is false. The last error: %s\n", file, line, condition,
		cumoor_error());
	abort();
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static void remove_folder(void)
{
	nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *own_folder(void)
{
	if (!*folder) {
		const char *tmp = getenv("TMPDIR");

		snprintf(folder, sizeof(folder), "%s/cumoor-fuzz-XXXXXX", tmp ? tmp : "/dev/shm");
		REQUIRE(mkdtemp(folder) && !atexit(remove_folder));
	}
	return folder;
}

const char *put_file(const char *name, const void *bytes, size_t size)
{
	static char path[2 * sizeof(folder)];
	int fd;

	for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
		snprintf(path, sizeof(path), "%s/%.*s", own_folder(), (int)(slash - name), name);
		mkdir(path, 0700);
	}
	snprintf(path, sizeof(path), "%s/%s", own_folder(), name);
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
	REQUIRE(fd >= 0 && write(fd, bytes, size) == (ssize_t)size);
	/* Opening a file that has only just been written waits for the clock. */
	REQUIRE(!futimens(fd, (struct timespec[2]){ 0 }) && !close(fd));
	return path;
}

/* Where three ranks can share the tensor, their parts make up the whole. */
static void check_shares(const struct cumoor_tensor *tensor, unsigned int dim)
{
	uint64_t bytes = 0;

	for (unsigned int rank = 0; rank < 3; rank++) {
		struct cumoor_part part = { .tensor = tensor };

		if (cumoor_part_shard(&part, dim, rank, 3)) {
			REQUIRE(tensor->bits < 8);
			return;
		}
		bytes += part.bytes;
	}
	REQUIRE(bytes == tensor->bytes);
}

static void check_place(const struct cumoor_tensor *tensor, const struct cumoor_tensor *before)
{
	struct stat st;

	REQUIRE(!fstat(tensor->fd, &st) && tensor->offset <= (uint64_t)st.st_size);
	REQUIRE(tensor->bytes <= st.st_size - tensor->offset);
	if (before && before->fd == tensor->fd)
		REQUIRE(before->offset + before->bytes <= tensor->offset);
}

/* A load sets every byte, whatever was there before. It fails just where a verify does. */
static void check_load(const struct cumoor_model *model, const struct cumoor_tensor *tensor)
{
	static unsigned char first[4096], second[sizeof(first)];
	struct cumoor_slice slice = { tensor->name, tensor->dtype, tensor->shape, tensor->dims,
				      .ptr = first };
	int err;

	if (tensor->bytes > sizeof(first) || tensor->bits < 8 || tensor->slices > 4 ||
	    tensor->dims > 32)
		return;
	memset(first, 1, tensor->bytes);
	memset(second, 2, tensor->bytes);
	err = cumoor_load_slices(NULL, model, &slice, 1, NULL, NULL, NULL);
	REQUIRE((!err || err == -EBADMSG) && cumoor_tensor_verify(tensor) == err);
	slice.ptr = second;
	REQUIRE(cumoor_load_slices(NULL, model, &slice, 1, NULL, NULL, NULL) == err);
	REQUIRE(!memcmp(first, second, tensor->bytes));
}

static void check_tensor(const struct cumoor_model *model, size_t index)
{
	const struct cumoor_tensor *tensor = cumoor_model_tensor(model, index), *found,
				   *before = cumoor_model_tensor(model, index - 1);
	uint64_t bits = tensor->bits;

	REQUIRE(!cumoor_model_find(model, tensor->name, &found) && found == tensor);
	REQUIRE(!strncmp(tensor->file, folder, strlen(folder)) && !strstr(tensor->file, "/../"));
	if (!tensor->slices)
		check_place(tensor, before);
	check_load(model, tensor);
	for (size_t i = 0; i < tensor->dims; i++)
		bits *= tensor->shape[i];
	REQUIRE(bits == 8 * tensor->bytes);
	for (unsigned int dim = 0; dim < tensor->dims && dim < 4; dim++)
		check_shares(tensor, dim);
}

static int lowest_free_descriptor(void)
{
	int fd = dup(STDERR_FILENO);

	close(fd);
	return fd;
}

void try_model(const char *path)
{
	int unused = lowest_free_descriptor();
	struct cumoor_model *model;
	const char *key, *value;
	int err = cumoor_model_open(path, &model);

	if (err)
		REQUIRE(err != -ENOMEM && !model &&
			!strncmp(cumoor_error(), folder, strlen(folder)));
	for (size_t i = 0; i < cumoor_model_count(model); i++)
		check_tensor(model, i);
	for (size_t i = 0; model && !cumoor_model_metadata(model, i, &key, &value); i++)
		REQUIRE(key && value);
	cumoor_model_close(model);
	REQUIRE(lowest_free_descriptor() == unused);
}
