// SPDX-License-Identifier: MIT
#include "disk.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)

struct sweep {
	int fd;
	size_t piece;
	_Atomic uint64_t next, bytes;
};

/* A tensor of the next file, or NULL. */
static const struct cumoor_tensor *next_file(const struct cumoor_model *model, size_t *index)
{
	const struct cumoor_tensor *first = cumoor_model_tensor(model, *index), *tensor;

	while (first && (tensor = cumoor_model_tensor(model, *index)) && tensor->fd == first->fd)
		++*index;
	return first;
}

static void *sweep_run(void *data)
{
	struct sweep *sweep = data;
	size_t size = larger(sweep->piece, HUGE_PAGE);
	char *buffer = aligned_alloc(HUGE_PAGE, size);
	ssize_t bytes;

	if (!buffer)
		die("out of host memory");
	madvise(buffer, size, MADV_HUGEPAGE);
	do {
		bytes = pread(sweep->fd, buffer, sweep->piece,
			      (off_t)atomic_fetch_add(&sweep->next, sweep->piece));
		sweep->bytes += bytes > 0 ? bytes : 0;
	} while (bytes > 0);
	free(buffer);
	return NULL;
}

static uint64_t sweep_file(int fd, unsigned int count, size_t piece)
{
	pthread_t *threads = allocate(count, sizeof(*threads));
	struct sweep sweep = { .fd = fd, .piece = piece };

	for (unsigned int i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, sweep_run, &sweep))
			die("cannot start a thread");
	for (unsigned int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	free(threads);
	return sweep.bytes;
}

void model_cache(const struct cumoor_model *model)
{
	const struct cumoor_tensor *tensor;

	for (size_t i = 0; (tensor = next_file(model, &i));)
		sweep_file(tensor->fd, 4, 16 * MIB);
}

void model_uncache(const struct cumoor_model *model)
{
	const struct cumoor_tensor *tensor;

	for (size_t i = 0; (tensor = next_file(model, &i));) {
		fdatasync(tensor->fd);
		posix_fadvise(tensor->fd, 0, 0, POSIX_FADV_DONTNEED);
	}
}

double model_direct_rate(const struct cumoor_model *model, unsigned int threads, size_t piece)
{
	const struct cumoor_tensor *tensor;
	double start = seconds_now();
	uint64_t bytes = 0;

	for (size_t i = 0; (tensor = next_file(model, &i));) {
		struct statfs fs;
		int fd;

		if (fstatfs(tensor->fd, &fs) || fs.f_type == TMPFS_MAGIC)
			return 0;
		fd = open(tensor->file, O_RDONLY | O_DIRECT | O_CLOEXEC);
		if (fd < 0)
			return 0;
		bytes += sweep_file(fd, threads, piece);
		close(fd);
	}
	return (double)bytes / (seconds_now() - start) / 1e9;
}
