// SPDX-License-Identifier: MIT
#include "bench/files.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "sample.h"

#define HUGE_PAGE (2 * MIB)
#define BLOCK (4 * KIB)

struct sweep {
	int fd;
	size_t piece;
	const char *data; /* for writing: a piece for each thread */
	uint64_t size;	  /* to write */
	_Atomic uint64_t next, bytes, writers;
};

static char scratch[PATH_MAX - 32], model_path[PATH_MAX], copy_path[PATH_MAX];

static void scratch_remove(void)
{
	unlink(model_path);
	unlink(copy_path);
	rmdir(scratch);
}

/* Not /tmp, which is often not a disk. */
static void scratch_make(void)
{
	const char *folder = getenv("TMPDIR");

	if (*scratch)
		return;
	snprintf(scratch, sizeof(scratch), "%s/cumoor-XXXXXX", folder ? folder : "/var/tmp");
	if (!mkdtemp(scratch))
		die("cannot make the folder %s: %s", scratch, strerror(errno));
	snprintf(model_path, sizeof(model_path), "%s/model.safetensors", scratch);
	snprintf(copy_path, sizeof(copy_path), "%s/copy.safetensors", scratch);
	atexit(scratch_remove);
}

const char *scratch_model(uint64_t bytes, unsigned int tensors)
{
	scratch_make();
	unlink(model_path);
	sample_write(model_path, bytes, tensors);
	return model_path;
}

const char *scratch_copy(void)
{
	scratch_make();
	return copy_path;
}

/* A tensor of the next file, or NULL. */
static const struct cumoor_tensor *next_file(const struct cumoor_model *model, size_t *index)
{
	const struct cumoor_tensor *first = cumoor_model_tensor(model, *index), *tensor;

	if (first && first->slices)
		die("%s: tensor \"%s\" is stored as slices: name a model of whole tensors",
		    first->file, first->name);
	while (first && (tensor = cumoor_model_tensor(model, *index)) && tensor->fd == first->fd)
		++*index;
	return first;
}

static void *huge_buffer(size_t size)
{
	void *buffer = aligned_alloc(HUGE_PAGE, size);

	if (!buffer)
		die("out of host memory");
	madvise(buffer, size, MADV_HUGEPAGE);
	return buffer;
}

static void *sweep_read(void *data)
{
	struct sweep *sweep = data;
	char *buffer = huge_buffer(larger(sweep->piece, HUGE_PAGE));
	ssize_t bytes;

	do {
		bytes = pread(sweep->fd, buffer, sweep->piece,
			      (off_t)atomic_fetch_add(&sweep->next, sweep->piece));
		sweep->bytes += bytes > 0 ? bytes : 0;
	} while (bytes > 0);
	free(buffer);
	return NULL;
}

static void *sweep_write(void *data)
{
	struct sweep *sweep = data;
	const char *buffer = sweep->data + sweep->writers++ * sweep->piece;
	uint64_t at;

	while ((at = atomic_fetch_add(&sweep->next, sweep->piece)) < sweep->size) {
		size_t size = smaller(sweep->piece, sweep->size - at);

		if (pwrite(sweep->fd, buffer, size, (off_t)at) != (ssize_t)size)
			break;
		sweep->bytes += size;
	}
	return NULL;
}

static uint64_t sweep_run(struct sweep *sweep, unsigned int count, void *(*fn)(void *data))
{
	pthread_t *threads = allocate(count, sizeof(*threads));

	for (unsigned int i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, fn, sweep))
			die("cannot start a thread");
	for (unsigned int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	free(threads);
	return sweep->bytes;
}

static uint64_t sweep_file(int fd, unsigned int count, size_t piece)
{
	return sweep_run(&(struct sweep){ .fd = fd, .piece = piece }, count, sweep_read);
}

static bool is_on_a_disk(int fd)
{
	struct statfs fs;

	return !fstatfs(fd, &fs) && fs.f_type != TMPFS_MAGIC;
}

void model_flush(const struct cumoor_model *model)
{
	const struct cumoor_tensor *tensor;

	for (size_t i = 0; (tensor = next_file(model, &i));)
		fdatasync(tensor->fd);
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

	model_flush(model);
	for (size_t i = 0; (tensor = next_file(model, &i));)
		posix_fadvise(tensor->fd, 0, 0, POSIX_FADV_DONTNEED);
}

double model_direct_rate(const struct cumoor_model *model, unsigned int threads, size_t piece)
{
	const struct cumoor_tensor *tensor;
	double start = seconds_now();
	uint64_t bytes = 0;

	for (size_t i = 0; (tensor = next_file(model, &i));) {
		int fd;

		if (!is_on_a_disk(tensor->fd))
			return 0;
		fd = open(tensor->file, O_RDONLY | O_DIRECT | O_CLOEXEC);
		if (fd < 0)
			return 0;
		bytes += sweep_file(fd, threads, piece);
		close(fd);
	}
	return (double)bytes / (seconds_now() - start) / 1e9;
}

/* The library frees the blocks of a checkpoint that it has replaced on a thread of this name. */
static bool is_deleting(void)
{
	bool found = false;
	glob_t threads;

	if (glob("/proc/self/task/*/comm", 0, NULL, &threads))
		return false;
	for (size_t i = 0; i < threads.gl_pathc && !found; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");
		char name[32];

		if (!file)
			continue;
		found = fgets(name, sizeof(name), file) && !strcmp(name, "cumoor-delete\n");
		fclose(file);
	}
	globfree(&threads);
	return found;
}

void scratch_clear(const char *path)
{
	int fd = open(scratch, O_RDONLY | O_CLOEXEC);

	unlink(path);
	while (is_deleting())
		usleep(10 * 1000);
	if (fd >= 0) {
		fsync(fd);
		close(fd);
	}
}

double disk_write_rate(const char *path, uint64_t bytes, unsigned int threads, size_t piece)
{
	uint64_t *data = huge_buffer(threads * piece), state = 1;
	struct sweep sweep = { .piece = piece,
			       .data = (char *)data,
			       .size = (bytes + BLOCK - 1) / BLOCK * BLOCK };
	double start, rate = 0;

	/* Random, since some disks are quicker with zeros. */
	for (size_t i = 0; i < threads * piece / sizeof(*data); i++)
		data[i] = random_next(&state);
	scratch_clear(path);
	start = seconds_now();
	sweep.fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_DIRECT | O_CLOEXEC, 0600);
	if (sweep.fd >= 0 && is_on_a_disk(sweep.fd)) {
		fallocate(sweep.fd, 0, 0, (off_t)sweep.size);
		if (sweep_run(&sweep, threads, sweep_write) == sweep.size && !fsync(sweep.fd))
			rate = (double)sweep.size / (seconds_now() - start) / 1e9;
	}
	if (sweep.fd >= 0)
		close(sweep.fd);
	free(data);
	return rate;
}
