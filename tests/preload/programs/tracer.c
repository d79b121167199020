// SPDX-License-Identifier: MIT
/* Somebody else's library. Preloaded, it reports each registration once that has returned. */

#include <dlfcn.h>
#include <stdio.h>

#include "verbs.h"

int ibv_cmd_reg_mr(int pd, uintptr_t addr, size_t length, int iova, int access, int mr, int command,
		   int command_size, int response, int response_size)
{
	__typeof__(&ibv_cmd_reg_mr) next = dlsym(RTLD_NEXT, "ibv_cmd_reg_mr");
	int result = next(pd, addr, length, iova, access, mr, command, command_size, response,
			  response_size);

	puts("traced");
	return result;
}
