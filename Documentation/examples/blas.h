/* SPDX-License-Identifier: MIT */
/*
 * What matmul.c and train.c share: arithmetic on matrices of doubles, stored by columns. On a GPU
 * that is cuBLAS (build with -DWITH_CUBLAS -lcublas), and on the host platform plain C.
 */
#ifndef CUMOOR_EXAMPLES_BLAS_H
#define CUMOOR_EXAMPLES_BLAS_H

#include <cumoor.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef WITH_CUBLAS
#include <cublas_v2.h>
#endif

/*
 * c = alpha op(a) op(b) + beta c, for c of m by n. If k is 0 it is c = a b element by element or,
 * with no b, c = alpha a + beta c.
 */
struct blas_call {
	double *c;
	const double *a, *b;
	int m, n, k;
	bool transpose_a, transpose_b;
	double alpha, beta;
};

static inline void check(int err)
{
	if (err) {
		fprintf(stderr, "%s\n", cumoor_error());
		exit(1);
	}
}

static inline double blas_element(const struct blas_call *call, size_t i, size_t j)
{
	size_t m = call->m, n = call->n, depth = call->k;
	double sum = 0;

	if (!depth)
		return call->a[j * m + i] * (call->b ? call->b[j * m + i] : 1);
	for (size_t k = 0; k < depth; k++)
		sum += call->a[call->transpose_a ? i * depth + k : k * m + i] *
		       call->b[call->transpose_b ? k * n + j : j * depth + k];
	return sum;
}

static inline void blas_in_c(void *data)
{
	const struct blas_call *call = (const struct blas_call *)data;
	double *c = call->c;

	for (int j = 0; j < call->n; j++)
		for (int i = 0; i < call->m; i++, c++)
			*c = call->alpha * blas_element(call, i, j) +
			     (call->beta != 0 ? call->beta * *c : 0);
	free(data);
}

#ifdef WITH_CUBLAS
static inline int blas_on_gpu(const struct blas_call *call, cumoor_stream s)
{
	static cublasHandle_t handle;
	int m = call->m, n = call->n, k = call->k;

	if ((!handle && cublasCreate(&handle)) || cublasSetStream(handle, s))
		return 1;
	if (!call->b)
		return cublasDgeam(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, &call->alpha, call->a, m,
				   &call->beta, call->c, m, call->c, m);
	if (!k)
		return cublasDdgmm(handle, CUBLAS_SIDE_LEFT, m * n, 1, call->a, m * n, call->b, 1,
				   call->c, m * n);
	return cublasDgemm(handle, call->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N,
			   call->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N, m, n, k, &call->alpha,
			   call->a, call->transpose_a ? k : m, call->b, call->transpose_b ? n : k,
			   &call->beta, call->c, m);
}
#else
static inline int blas_on_gpu(const struct blas_call *call, cumoor_stream s)
{
	fputs("On a GPU this needs cuBLAS: build it with -DWITH_CUBLAS -lcublas.\n", stderr);
	return call || s;
}
#endif

static inline bool on_gpu(struct cumoor_device *dev)
{
	const struct cumoor_platform *platform;
	void *context;

	check(cumoor_device_platform(dev, &platform, &context));
	return !strcmp(platform->name, "cuda");
}

/* Queue it on @s. */
static inline int blas(struct cumoor_device *dev, struct blas_call call, cumoor_stream s)
{
	void *kept;

	if (on_gpu(dev))
		return blas_on_gpu(&call, s) ? -EIO : 0;
	kept = malloc(sizeof(call));
	return kept ? cumoor_stream_call(dev, s, blas_in_c, memcpy(kept, &call, sizeof(call)))
		    : -ENOMEM;
}

static inline double absolute(double x)
{
	return x < 0 ? -x : x;
}

/* On the host, until host_release(). */
static inline double *host_acquire(struct cumoor_buffer *buffer, enum cumoor_mode mode)
{
	struct cumoor_access access = { buffer, mode, NULL };

	check(cumoor_acquire(NULL, &access, 1, NULL));
	return (double *)access.ptr;
}

static inline void host_release(struct cumoor_buffer *buffer, enum cumoor_mode mode)
{
	struct cumoor_access access = { buffer, mode, NULL };

	check(cumoor_release(NULL, &access, 1, NULL));
}

#endif
