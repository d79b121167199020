// SPDX-License-Identifier: MIT
/* The host platform's memory. Like the driver, it refuses to unmap what is not mapped. */

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "platform/host/host.h"
#include "sys/containers/range.h"
#include "sys/error.h"
#include "sys/settings.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct host_page {
	struct host_device *charged; /* NULL for host and imported pages */
	int fd;
	off_t offset;
	size_t size;
	unsigned int references; /* its handle, and each mapping */
	bool exported, imported;
};

/* A mapping of a page, a region, or registered memory. */
struct mapping {
	struct range range;
	enum cumoor_memory kind;
	struct host_page *page;
};

static struct mutex lock; /* guards mappings and pages */
static struct range_tree mappings;

/* The first that overlaps these addresses, or NULL. */
static struct mapping *mapping_find(const void *ptr, size_t size)
{
	assert_held(&lock);
	return (struct mapping *)range_tree_first(&mappings, (uintptr_t)ptr, (uintptr_t)ptr + size);
}

static int mapping_add(void *ptr, size_t size, enum cumoor_memory kind, struct host_page *page)
{
	struct mapping *mapping;

	if (mapping_find(ptr, size))
		return -EINVAL;
	mapping = malloc(sizeof(*mapping));
	if (!mapping)
		return -ENOMEM;
	*mapping = (struct mapping){ { (uintptr_t)ptr, (uintptr_t)ptr + size }, kind, page };
	if (!range_tree_add(&mappings, &mapping->range))
		return 0;
	free(mapping);
	return -ENOMEM;
}

static void mapping_remove(struct mapping *mapping)
{
	assert_held(&lock);
	range_tree_remove(&mappings, &mapping->range);
	free(mapping);
}

static int plain_mapping_add(void *ptr, size_t size, enum cumoor_memory kind)
{
	LOCK_SCOPE();
	return mapping_add(ptr, size, kind, NULL);
}

/* Returns the size of the range that began at @ptr, or 0. */
static size_t plain_mapping_remove(void *ptr, enum cumoor_memory kind)
{
	struct mapping *mapping;
	size_t size = 0;

	LOCK_SCOPE();
	mapping = mapping_find(ptr, 1);
	if (mapping && mapping->range.start == (uintptr_t)ptr && mapping->kind == kind &&
	    !mapping->page) {
		size = mapping->range.end - mapping->range.start;
		mapping_remove(mapping);
	}
	return size;
}

static int charge(struct host_device *device, size_t size)
{
	uint64_t used = *device->used;
	int err = host_chance_failure();

	do {
		if (!err && size > settings.host_memory - used)
			err = -ENOMEM;
	} while (!err && !atomic_compare_exchange_weak(device->used, &used, used + size));
	return err;
}

int host_available(void *ctx, uint64_t *bytes)
{
	const struct host_device *device = ctx;

	*bytes = settings.host_memory - *device->used;
	return 0;
}

int host_region_alloc(void *ctx, size_t size, void **ptr)
{
	struct host_device *device = ctx;
	int err = charge(device, size);

	if (err)
		return err;
	*ptr = mmap(NULL, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
	if (*ptr != MAP_FAILED) {
		if (!plain_mapping_add(*ptr, size, CUMOOR_MEMORY_DEVICE))
			return 0;
		munmap(*ptr, size);
	}
	*device->used -= size;
	return -ENOMEM;
}

int host_region_free(void *ctx, void *ptr)
{
	struct host_device *device = ctx;
	size_t size = plain_mapping_remove(ptr, CUMOOR_MEMORY_DEVICE);

	if (!size)
		return -EINVAL;
	munmap(ptr, size);
	*device->used -= size;
	return 0;
}

int host_host_register(void *ctx, void *ptr, size_t size)
{
	return host_chance_failure() ?: plain_mapping_add(ptr, size, CUMOOR_MEMORY_PINNED);
}

int host_host_unregister(void *ctx, void *ptr)
{
	return plain_mapping_remove(ptr, CUMOOR_MEMORY_PINNED) ? 0 : -EINVAL;
}

/* Like the driver, this goes by where a page is, and not by whose addresses it backs. */
int host_classify(void *ctx, const void *ptr, enum cumoor_memory *kind)
{
	const struct mapping *mapping;

	LOCK_SCOPE();
	mapping = mapping_find(ptr, 1);
	*kind = mapping ? mapping->kind : CUMOOR_MEMORY_PAGEABLE;
	return 0;
}

int host_address_reserve(void *ctx, size_t size, void **ptr)
{
	int err = host_chance_failure();

	if (err)
		return err;
	*ptr = mmap(NULL, size, PROT_NONE, ANONYMOUS, -1, 0);
	return *ptr == MAP_FAILED ? -ENOMEM : 0;
}

int host_address_free(void *ctx, void *ptr, size_t size)
{
	LOCK_SCOPE();
	return mapping_find(ptr, size) || munmap(ptr, size) ? -EINVAL : 0;
}

static int page_new(struct host_page model, uint64_t *handle)
{
	struct host_page *page = malloc(sizeof(*page));

	if (!page)
		return -ENOMEM;
	*page = model;
	page->references = 1;
	*handle = (uintptr_t)page;
	return 0;
}

static void page_put(struct host_page *page)
{
	assert_held(&lock);
	if (--page->references)
		return;
	/* Another process may still use an exported page, so its bytes stay until exit. */
	if (page->imported)
		close(page->fd);
	else if (!page->exported)
		fallocate(page->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, page->offset,
			  (off_t)page->size);
	if (page->charged)
		*page->charged->used -= page->size;
	free(page);
}

int host_page_create(void *ctx, size_t size, int host_node, uint64_t *page)
{
	struct host_device *device = ctx;
	struct host_page model = { .fd = device->memfd, .size = size };
	size_t charged = host_node < 0 ? size : 0;
	int err = charge(device, charged);

	if (err)
		return err;
	model.charged = charged ? device : NULL;
	LOCK_SCOPE();
	model.offset = (off_t)device->next_offset;
	device->next_offset += size;
	err = ftruncate(device->memfd, (off_t)device->next_offset) ? -ENOMEM
								   : page_new(model, page);
	if (err)
		*device->used -= charged;
	return err;
}

int host_page_release(void *ctx, uint64_t page)
{
	LOCK_SCOPE();
	page_put((struct host_page *)page);
	return 0;
}

int host_page_map(void *ctx, void *ptr, size_t size, uint64_t handle)
{
	struct host_page *page = (struct host_page *)handle;
	bool on_host = !page->charged && !page->imported;
	int err = page->imported || page->size == size ? host_chance_failure() : -EINVAL;

	if (err)
		return err;
	LOCK_SCOPE();
	err = mapping_add(ptr, size, on_host ? CUMOOR_MEMORY_PINNED : CUMOOR_MEMORY_DEVICE, page);
	if (!err &&
	    mmap(ptr, size, PROT_NONE, MAP_SHARED | MAP_FIXED, page->fd, page->offset) != ptr) {
		mapping_remove(mapping_find(ptr, 1));
		err = -ENOMEM;
	}
	if (!err)
		page->references++;
	return err;
}

static bool is_whole_mappings(char *ptr, size_t size)
{
	for (char *at = ptr; at < ptr + size;) {
		const struct mapping *mapping = mapping_find(at, 1);

		if (!mapping || !mapping->page || mapping->range.start != (uintptr_t)at ||
		    mapping->range.end > (uintptr_t)ptr + size)
			return false;
		at += mapping->range.end - mapping->range.start;
	}
	return true;
}

int host_page_access(void *ctx, void *ptr, size_t size)
{
	int err = host_chance_failure();

	LOCK_SCOPE();
	if (!err && (!is_whole_mappings(ptr, size) || mprotect(ptr, size, PROT_READ | PROT_WRITE)))
		return -EINVAL;
	return err;
}

/* This waits for no queued work: whatever still uses the range will fault. */
int host_page_unmap(void *ctx, void *ptr, size_t size)
{
	struct mapping *mapping;

	LOCK_SCOPE();
	if (!is_whole_mappings(ptr, size) ||
	    mmap(ptr, size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) != ptr)
		return -EINVAL;
	while ((mapping = mapping_find(ptr, size))) {
		page_put(mapping->page);
		mapping_remove(mapping);
	}
	return 0;
}

/* A new description of the memfd, whose position tells the importer where the page is. */
int host_page_export(void *ctx, uint64_t handle, int *fd)
{
	struct host_page *page = (struct host_page *)handle;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", page->fd);
	*fd = open(path, O_RDWR | O_CLOEXEC);
	if (*fd < 0)
		return last_errno();
	lseek(*fd, page->offset, SEEK_SET);
	LOCK_SCOPE();
	page->exported = true;
	return 0;
}

int host_page_import(void *ctx, int fd, uint64_t *page)
{
	struct host_page model = { .offset = lseek(fd, 0, SEEK_CUR), .imported = true };
	int err;

	if (model.offset < 0 || fcntl(fd, F_GET_SEALS) < 0)
		return -EINVAL;
	model.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (model.fd < 0)
		return last_errno();
	err = page_new(model, page);
	if (err)
		close(model.fd);
	return err;
}
