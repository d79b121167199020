// SPDX-License-Identifier: MIT
#include "safetensors/file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stage/cache/admission.h"
#include "stage/file_version.h"
#include "stage/io_file.h"

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define CONVERT ", not safetensors: convert it first"

/* A tensor points to its file's path, and so leads to the version and the checksums. */
struct versioned_path {
	struct file_version version;
	struct tally *recorded;
	char path[];
};

static const struct {
	const char *magic;
	size_t size;
	const char *verdict;
} foreign[] = {
	{ MAGIC("version https://git-lfs"),
	  "this is a Git LFS pointer, not the file itself: run `git lfs pull`" },
	{ MAGIC("GGUF"), "this is a GGUF file" CONVERT },
	{ MAGIC("PK\x03\x04"),
	  "this is a zip archive, such as a PyTorch pickle checkpoint" CONVERT },
	{ MAGIC("\x80\x02"), "this is a Python pickle" CONVERT },
	{ MAGIC("\x80\x03"), "this is a Python pickle" CONVERT },
	{ MAGIC("\x80\x04"), "this is a Python pickle" CONVERT },
	{ MAGIC("\x80\x05"), "this is a Python pickle" CONVERT },
	{ MAGIC("\x89HDF"), "this is an HDF5 file" CONVERT },
	{ MAGIC("\x93NUMPY"), "this is a NumPy file" CONVERT },
	{ MAGIC("\x1f\x8b"), "this file is compressed with gzip: unpack it first" },
	{ MAGIC("<!DOCTYPE"), "this is a web page: the download may have failed" },
	{ MAGIC("<!doctype"), "this is a web page: the download may have failed" },
	{ MAGIC("<html"), "this is a web page: the download may have failed" },
	{ MAGIC("\xff\xfe{"), "this is UTF-16 text: save it as UTF-8" },
};

int model_file_refuse_foreign(const char *head, size_t size)
{
	for (size_t i = 0; i < ARRAY_SIZE(foreign); i++)
		if (size >= foreign[i].size && !memcmp(head, foreign[i].magic, foreign[i].size))
			return fail(-EINVAL, "%s", foreign[i].verdict);
	return 0;
}

static struct versioned_path *versioned(const char *path)
{
	return container_of(path, struct versioned_path, path);
}

static int fail_to_open(const char *path)
{
	int err = last_errno();
	struct stat st;

	if (err == -ENOENT && !lstat(path, &st) && S_ISLNK(st.st_mode))
		return fail(
			err,
			"it is a link to a file that is missing: the download may be incomplete");
	return fail_errno(err, "cannot open it");
}

static int file_set_up(struct model_file *file, const char *path)
{
	size_t size = strlen(path) + 1;
	struct versioned_path *copy;
	struct stat st;

	if (fstat(file->fd, &st))
		return fail_last_errno("cannot examine it");
	if (!S_ISREG(st.st_mode))
		return fail(-EINVAL, "it is not a regular file");
	file->size = st.st_size;
	/* Opened so only because a FIFO would otherwise hang. io_uring would honour the flag. */
	fcntl(file->fd, F_SETFL, 0);
	copy = calloc(1, sizeof(*copy) + size);
	if (!copy)
		return fail_no_memory();
	file->path = memcpy(copy->path, path, size);
	return 0;
}

int model_file_open(struct model_file *file, const char *path)
{
	int err;

	*file = (struct model_file){ .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) };
	err = file->fd < 0 ? fail_to_open(path) : file_set_up(file, path);
	if (err)
		model_file_close(file);
	return err;
}

void model_file_close(struct model_file *file)
{
	admission_release(file->admission, file->fd);
	if (file->fd >= 0)
		close(file->fd);
	if (file->path) {
		tally_free(versioned(file->path)->recorded);
		free(versioned(file->path));
	}
	*file = (struct model_file){ .fd = -1 };
}

int model_file_take_version(struct model_file *file)
{
	struct file_version *version = &versioned(file->path)->version;
	int err = file_version_take(file->fd, version);

	file->size = version->size;
	return err;
}

int model_file_check_version(int fd, const char *path)
{
	int err = file_version_check(fd, &versioned(path)->version);

	return err ? fail_within(err, "%s", path) : 0;
}

struct tally **model_file_checksums(struct model_file *file)
{
	return &versioned(file->path)->recorded;
}

int model_file_tally(const struct cumoor_tensor *tensor, uint64_t start, uint64_t end,
		     struct tally **tally)
{
	const struct tally *recorded = versioned(tensor->file)->recorded;
	size_t first, last;

	*tally = NULL;
	if (!recorded || start == end)
		return 0;
	first = checksums_find(recorded->checksums, recorded->count, start);
	last = checksums_find(recorded->checksums, recorded->count, end - 1);
	if (last == recorded->count || recorded->checksums[first].start > start)
		return fail(-EINVAL, "%s has no tensor at byte %s", tensor->file, COUNT(start));
	*tally = tally_new(last + 1 - first);
	if (!*tally)
		return fail_no_memory();
	(*tally)->file = tensor->file;
	(*tally)->tensor = tensor->name;
	while (first <= last)
		tally_expect(*tally, &recorded->checksums[first++]);
	return 0;
}

bool model_file_is_replaced(const struct model_file *file)
{
	struct stat opened, named;

	return !fstat(file->fd, &opened) && !stat(file->path, &named) &&
	       (opened.st_ino != named.st_ino || opened.st_dev != named.st_dev);
}

int model_file_read(const struct model_file *file, uint64_t offset, size_t size, char **bytes)
{
	*bytes = calloc(1, size + 1);
	if (!*bytes)
		return fail_no_memory();
	return file_move(file->fd, 0, (struct io_range){ *bytes, offset, offset + size, NULL });
}
