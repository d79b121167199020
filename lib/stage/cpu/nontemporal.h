/* SPDX-License-Identifier: MIT */
/*
 * Copying with non-temporal ("streaming") stores, which go past the processor's caches. An ordinary
 * store first reads the line that it is about to overwrite, and later writes it back. For bytes
 * that only a device will read, that is half as much memory traffic again, for nothing.
 */
#ifndef CUMOOR_STAGE_CPU_NONTEMPORAL_H
#define CUMOOR_STAGE_CPU_NONTEMPORAL_H

#include "sys/util.h"

struct nontemporal_method {
	const char *name;
	bool (*is_usable)(void);
	/* Whole cache lines, to an aligned @dst. With @interleave, from several pages at once. */
	void (*copy_lines)(char *dst, const char *src, size_t size, bool interleave);
};

/* The best first. The last is plain memcpy(), which is always usable. */
extern const struct nontemporal_method nontemporal_methods[];
extern const size_t nontemporal_method_count;

void nontemporal_copy_by(const struct nontemporal_method *method, bool interleave, void *dst,
			 const void *src, size_t size);

/* Like memcpy(), in the best way for this processor. It reads nothing outside @src. */
void nontemporal_copy(void *dst, const void *src, size_t size);

/* Locks do not order such stores. Call this before a device or another thread is told of them. */
void nontemporal_fence(void);

#endif
