// SPDX-License-Identifier: MIT
#include "future.h"

CUresult cuLaunchKernel_v9(CUfunction function, unsigned int grid_x, unsigned int grid_y,
			   unsigned int grid_z, unsigned int block_x, unsigned int block_y,
			   unsigned int block_z, unsigned int shared, CUstream s, void **arguments,
			   void **extra)
{
	return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
			      s, arguments, extra);
}

CUresult cuStreamGetAge(CUstream s, int *age)
{
	*age = 1;
	return CUDA_SUCCESS;
}

CUresult cuWeigh(double *sum, float scale, struct future_terms terms, double offset)
{
	*sum = offset;
	for (long i = 0; i < FUTURE_TERMS; i++)
		*sum += scale * (double)((i + 1) * terms.values[i]);
	return CUDA_SUCCESS;
}

CUresult cuWeigh_v2(double *sum)
{
	*sum = 0;
	return CUDA_SUCCESS;
}
