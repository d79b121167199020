/* SPDX-License-Identifier: MIT */
/* Large copies out of main memory, a cache line at a time, in the processor's widest registers. */
#ifndef CUMOOR_STAGE_CPU_LINE_COPY_H
#define CUMOOR_STAGE_CPU_LINE_COPY_H

#include "sys/util.h"

enum stores {
	/* The fastest for one core, which never waits for a line that it will only overwrite. */
	STORES_NONTEMPORAL,
	/* For a target that stays in the level 3 cache, which spares main memory two passes. */
	STORES_CACHED,
};

struct line_copy_method {
	const char *name;
	bool (*is_usable)(void);
	/* Whole cache lines, to an aligned @dst. With @interleave, from several pages at once. */
	void (*copy_lines)(char *dst, const char *src, size_t size, enum stores stores,
			   bool interleave);
};

/* The best first. The last is plain memcpy(), which is always usable. */
extern const struct line_copy_method line_copy_methods[];
extern const size_t line_copy_method_count;

void line_copy_by(const struct line_copy_method *method, bool interleave, void *dst,
		  const void *src, size_t size, enum stores stores);

/* Like memcpy(), in the best way for this processor. It reads nothing outside @src. */
void line_copy(void *dst, const void *src, size_t size, enum stores stores);

/* Locks do not order non-temporal stores. Call this before a device or a thread is told of them. */
void line_copy_fence(void);

#endif
