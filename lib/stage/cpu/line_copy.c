// SPDX-License-Identifier: MIT
#include "stage/cpu/line_copy.h"

#include <stdatomic.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Below this size, too much of a copy is its partial lines, which need ordinary stores. */
#define SMALLEST_COPY 512

/*
 * An Intel core's prefetcher follows one run of reads in each 4 KiB page, and stops at its end. To
 * keep more reads in flight, a copy there takes turns among the pages of a group, and asks for the
 * next group meanwhile. AMD's cores are faster going straight through.
 */
#define PREFETCH_PAGE (4 * KIB)
#define GROUP (4 * PREFETCH_PAGE)
#define TURN (4UL * CACHE_LINE)

typedef void line_fn(char *dst, const char *src, enum stores stores);

static always_inline void copy_turn(line_fn *copy_line, char *dst, const char *src,
				    enum stores stores)
{
#pragma GCC unroll 4
	for (size_t at = 0; at < TURN; at += CACHE_LINE) {
		/* Into the level 2 cache. A prefetch never faults, so it may pass the end. */
		__builtin_prefetch(src + at + GROUP, 0, 2);
		if (stores == STORES_CACHED)
			__builtin_prefetch(dst + at + GROUP, 0, 2);
		copy_line(dst + at, src + at, stores);
	}
}

static always_inline void walk_with(line_fn *copy_line, char *dst, const char *src, size_t size,
				    enum stores stores, bool interleave)
{
	size_t done = 0;

	for (; interleave && size - done >= GROUP; done += GROUP)
		for (size_t turn = done; turn < done + PREFETCH_PAGE; turn += TURN)
			for (size_t at = turn; at < done + GROUP; at += PREFETCH_PAGE)
				copy_turn(copy_line, dst + at, src + at, stores);
	for (; done < size; done += CACHE_LINE)
		copy_line(dst + done, src + done, stores);
}

/* Each method gets its own loops, compiled for its instructions and for each kind of store. */
static always_inline void walk(line_fn *copy_line, char *dst, const char *src, size_t size,
			       enum stores stores, bool interleave)
{
	if (stores == STORES_NONTEMPORAL)
		walk_with(copy_line, dst, src, size, STORES_NONTEMPORAL, interleave);
	else if (interleave)
		walk_with(copy_line, dst, src, size, STORES_CACHED, true);
	else
		memcpy(dst, src, size);
}

static bool on_any_processor(void)
{
	return true;
}

#ifdef __x86_64__

#define for_avx512 __attribute__((target("avx512f")))
#define for_avx2 __attribute__((target("avx2")))

static always_inline for_avx512 void avx512_line(char *dst, const char *src, enum stores stores)
{
	if (stores == STORES_CACHED)
		_mm512_store_si512(dst, _mm512_loadu_si512(src));
	else
		_mm512_stream_si512((__m512i *)dst, _mm512_loadu_si512(src));
}

static for_avx512 void avx512_lines(char *dst, const char *src, size_t size, enum stores stores,
				    bool interleave)
{
	walk(avx512_line, dst, src, size, stores, interleave);
}

static always_inline for_avx2 void avx2_line(char *dst, const char *src, enum stores stores)
{
	__m256i low = _mm256_loadu_si256((const __m256i *)src);
	__m256i high = _mm256_loadu_si256((const __m256i *)src + 1);

	if (stores == STORES_CACHED) {
		_mm256_store_si256((__m256i *)dst, low);
		_mm256_store_si256((__m256i *)dst + 1, high);
	} else {
		_mm256_stream_si256((__m256i *)dst, low);
		_mm256_stream_si256((__m256i *)dst + 1, high);
	}
}

static for_avx2 void avx2_lines(char *dst, const char *src, size_t size, enum stores stores,
				bool interleave)
{
	walk(avx2_line, dst, src, size, stores, interleave);
}

/* These also ask whether the kernel saves the wide registers. */
static bool has_avx512(void)
{
	return __builtin_cpu_supports("avx512f");
}

static bool has_avx2(void)
{
	return __builtin_cpu_supports("avx2");
}

static bool gains_by_interleaving(void)
{
	return __builtin_cpu_is("intel");
}

void line_copy_fence(void)
{
	_mm_sfence();
}

#else

static bool gains_by_interleaving(void)
{
	return false;
}

void line_copy_fence(void)
{
#ifdef __aarch64__
	/* The barriers of C11 reach only other processors. A device is in the outer domain. */
	__asm__ volatile("dmb oshst" ::: "memory");
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

#endif

#ifdef __aarch64__

/* GCC has no intrinsic for STNP. */
static always_inline void arm64_line(char *dst, const char *src, enum stores stores)
{
	const uint8_t *from = (const uint8_t *)src;

	if (stores == STORES_CACHED) {
		memcpy(dst, src, CACHE_LINE);
		return;
	}
	__asm__ volatile("stnp %q1, %q2, [%0]\n\tstnp %q3, %q4, [%0, #32]"
			 :
			 : "r"(dst), "w"(vld1q_u8(from)), "w"(vld1q_u8(from + 16)),
			   "w"(vld1q_u8(from + 32)), "w"(vld1q_u8(from + 48))
			 : "memory");
}

static void arm64_lines(char *dst, const char *src, size_t size, enum stores stores,
			bool interleave)
{
	walk(arm64_line, dst, src, size, stores, interleave);
}

#endif

static void plain_lines(char *dst, const char *src, size_t size, enum stores stores,
			bool interleave)
{
	(void)stores;
	(void)interleave;
	memcpy(dst, src, size);
}

const struct line_copy_method line_copy_methods[] = {
#ifdef __x86_64__
	{ "avx512", has_avx512, avx512_lines },
	{ "avx2", has_avx2, avx2_lines },
#elif defined(__aarch64__)
	{ "arm64", on_any_processor, arm64_lines },
#endif
	{ "memcpy", on_any_processor, plain_lines },
};

const size_t line_copy_method_count = ARRAY_SIZE(line_copy_methods);

void line_copy_by(const struct line_copy_method *method, bool interleave, void *dst,
		  const void *src, size_t size, enum stores stores)
{
	size_t head = -(uintptr_t)dst % CACHE_LINE, tail;

	if (size < SMALLEST_COPY) {
		memcpy(dst, src, size);
		return;
	}
	tail = head + round_down(size - head, CACHE_LINE);
	memcpy(dst, src, head);
	method->copy_lines((char *)dst + head, (const char *)src + head, tail - head, stores,
			   interleave);
	memcpy((char *)dst + tail, (const char *)src + tail, size - tail);
}

void line_copy(void *dst, const void *src, size_t size, enum stores stores)
{
	const struct line_copy_method *method = line_copy_methods;

	while (!method->is_usable())
		method++;
	line_copy_by(method, gains_by_interleaving(), dst, src, size, stores);
}
