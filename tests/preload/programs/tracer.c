// SPDX-License-Identifier: MIT
/* Somebody else's library. Preloaded, it reports each of two calls once that has returned. */

#include <dlfcn.h>
#include <stdio.h>

#include "verbs.h"

int cuWeigh_v2(double *sum);

int ibv_cmd_reg_mr(int pd, uintptr_t addr, size_t length, int iova, int access, int mr, int command,
		   int command_size, int response, int response_size)
{
	__typeof__(&ibv_cmd_reg_mr) next = dlsym(RTLD_NEXT, "ibv_cmd_reg_mr");
	int result = next(pd, addr, length, iova, access, mr, command, command_size, response,
			  response_size);

	puts("traced");
	return result;
}

int cuWeigh_v2(double *sum)
{
	__typeof__(&cuWeigh_v2) next = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuWeigh_v2");
	int result = next(sum);

	puts("traced");
	return result;
}
