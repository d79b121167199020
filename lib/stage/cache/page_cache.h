/* SPDX-License-Identifier: MIT */
/*
 * One transfer's dealings with the page cache of a file that it reads: which way each batch goes,
 * and fetching what is to be cached. Copying the bytes out of the cache is no part of this.
 */
#ifndef CUMOOR_STAGE_CACHE_PAGE_CACHE_H
#define CUMOOR_STAGE_CACHE_PAGE_CACHE_H

#include <sys/mman.h>

#include "stage/io_file.h"
#include "stage/segment.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* NULL if there is no memory. @name may be NULL, and @size is UINT64_MAX for a device. */
struct page_cache *page_cache_open(int fd, const char *name, uint64_t size);
void page_cache_close(struct page_cache *cache);

/* Before any batch: the transfer is going to read @segment. */
void page_cache_expect(struct page_cache *cache, const struct segment *segment);

/* The way for a batch of @count ranges. It is never ROUTE_DISK unless @may_bypass. */
enum io_route page_cache_route(struct page_cache *cache, const struct io_range *ios, size_t count,
			       bool may_bypass);

/*
 * Begin to fetch a batch of ROUTE_FETCH. Returns how many @spans that takes, at most @count. Each
 * is in the cache once its @buffer has been populated, by the ring or by page_cache_wait().
 */
size_t page_cache_fetch(struct page_cache *cache, const struct io_range *ios, size_t count,
			struct io_range *spans);

/* A failure is not reported: reading the bytes meets it again, and says what it is. */
void page_cache_wait(const struct io_range *span);

/* Call this for every span that has been waited for. Its pages stay cached. */
void page_cache_unmap(const struct io_range *span);

#endif
