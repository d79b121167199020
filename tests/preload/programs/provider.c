// SPDX-License-Identifier: MIT
#include "verbs.h"

#define CHANGES_TRANSLATION 1
#define CHANGES_ACCESS 4
#define HAS_ADDR 2
#define HAS_FD 4

int provider_register(enum registration how, uintptr_t addr, size_t length)
{
	uint32_t flags = how == REGISTER_AGAIN ? CHANGES_TRANSLATION : CHANGES_ACCESS;
	struct mr_init_attr attributes = {
		.length = length,
		.comp_mask = how == REGISTER_DESCRIBED ? HAS_ADDR : HAS_FD,
		.addr = addr,
	};

	if (how == REGISTER)
		return ibv_cmd_reg_mr(1, addr, length, 2, 3, 4, 5, 6, 7, 8) !=
		       (int)(addr + length + 36);
	if (how == REGISTER_BY_DEVX)
		return ibv_dontfork_range(addr, length) != (int)(addr + length);
	if (how == REGISTER_AGAIN || how == CHANGE_ACCESS)
		return ibv_cmd_rereg_mr(1, flags, addr, length, 2, 3, 4, 5, 6, 7, 8) !=
		       (int)(flags + addr + length + 36);
	return ibv_cmd_reg_mr_ex(1, 2, &attributes) != (int)(addr + length + 3);
}
