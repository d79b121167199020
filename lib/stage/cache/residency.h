/* SPDX-License-Identifier: MIT */
/* Finding out whether pages of a file are in the page cache, on any file system. */
#ifndef CUMOOR_STAGE_CACHE_RESIDENCY_H
#define CUMOOR_STAGE_CACHE_RESIDENCY_H

#include <stdbool.h>
#include <stdint.h>

struct residency {
	enum {
		RESIDENCY_ALWAYS,  /* the file lives in memory */
		RESIDENCY_MINCORE, /* exact, and costs no I/O */
		RESIDENCY_FAULT,   /* touch a page, and see whether that had to wait for it */
		RESIDENCY_NOWAIT,  /* it cannot be mapped: try a read that may not wait */
	} method;
	int fd;
	char *map;
	uint64_t map_size;
};

/* @size is UINT64_MAX for a device. */
void residency_open(struct residency *residency, int fd, uint64_t size);
void residency_close(struct residency *residency);

/* A few pages stand for the range. Unless by mincore(), asking fetches one of them. */
bool residency_has(const struct residency *residency, uint64_t start, uint64_t end);

#endif
