/* SPDX-License-Identifier: MIT */
/* A transfer that the workers carry out. */
#ifndef CUMOOR_STAGE_REQUEST_H
#define CUMOOR_STAGE_REQUEST_H

#include "gc/fence.h"
#include "pool/use.h"
#include "stage/channel.h"

/* Up to this size a transfer is faster on the caller's thread than by waking a worker. */
#define INLINE_BYTES (256 * KIB)

enum direction {
	FROM_FILE,
	TO_FILE,
	HOST_TO_DEVICE,
	DEVICE_TO_HOST
};

/* @rows runs of @size bytes: dense in memory, and @stride apart in the file. None is empty. */
struct segment {
	char *ptr;
	size_t size;
	uint64_t offset; /* in the file; or the host address */
	uint64_t rows, stride;
	struct channel *channel;
	bool host; /* @ptr is host memory, and there is one row */
};

struct cursor {
	size_t segment;
	uint64_t row;
	size_t at;
};

struct cumoor_request {
	/* Constant once submitted. */
	struct cumoor_device *dev; /* NULL if all its memory is the host's */
	struct stager *stager;	   /* needed beforehand only without a device */
	enum direction direction;
	struct segment *segments; /* in the order of their files and offsets */
	size_t count;
	uint64_t total;
	struct channel *channels;
	struct holds holds;
	bool submitted; /* else it was carried out on the spot */

	/* For work that is no transfer, and only reports here: wait or cancel, and free it. */
	int (*end)(struct cumoor_request *request, bool cancel);

	/* Guarded by the stager's lock. */
	struct list link;
	struct fence start;
	uint64_t ready_ns;
	size_t released; /* segments whose device address is known; the rest must wait */
	struct cursor cursor;
	unsigned int batches; /* in workers' hands */
	bool queued;	      /* in one of the stager's lists */
	int result;
	struct error_text message;
	struct fence_set copies;
	pthread_cond_t finished;

	_Atomic uint64_t moved;
	atomic_bool done; /* after which nothing above changes */
};

/* With room for @count segments. */
int request_new(struct cumoor_device *dev, enum direction direction, size_t count,
		struct cumoor_request **request);

/* The request's channel for @fd. Segments are added file by file, so only the last is looked at. */
int request_channel(struct cumoor_request *request, int fd, const char *name,
		    struct channel **channel);

/* For a request that was never submitted, or is done. */
void request_free(struct cumoor_request *request);

/* -EINVAL unless the range is device memory. */
int destination_check(struct cumoor_device *dev, const void *ptr, size_t size);

/* Pageable if either end of the range is, or if it is the registry's to deal with. */
int range_classify(struct cumoor_device *dev, const void *ptr, size_t size,
		   enum cumoor_memory *kind);

/* Memory for copy_and_sync(), aligned to DIRECT_ALIGN; NULL if there is none. */
void *bounce_alloc(size_t size);

/* Copy to or from a bounce buffer by the driver's own means, and wait for it. */
int copy_and_sync(struct cumoor_device *dev, void *dst, const void *src, size_t size,
		  cumoor_stream s);

#endif
