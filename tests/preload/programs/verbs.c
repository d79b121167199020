// SPDX-License-Identifier: MIT
#include "verbs.h"

int ibv_cmd_reg_mr(int pd, uintptr_t addr, size_t length, int iova, int access, int mr, int command,
		   int command_size, int response, int response_size)
{
#ifdef OTHER_RELEASE
	pd++;
#endif
	return (int)(pd + addr + length + iova + access + mr + command + command_size + response +
		     response_size);
}

int ibv_cmd_rereg_mr(int mr, uint32_t flags, uintptr_t addr, size_t length, int iova, int access,
		     int pd, int command, int command_size, int response, int response_size)
{
	return (int)(mr + flags + addr + length + iova + access + pd + command + command_size +
		     response + response_size);
}

int ibv_cmd_reg_mr_ex(int pd, int mr, const struct mr_init_attr *attributes)
{
	return (int)(pd + mr + attributes->addr + attributes->length);
}

int ibv_dontfork_range(uintptr_t addr, size_t length)
{
	return (int)(addr + length);
}

const char *ibv_node_type_str(int type)
{
	return "unknown";
}
