/* SPDX-License-Identifier: MIT */
/* A stand-in for libibverbs, and for a network card's provider, which calls that. */
#ifndef CUMOOR_PRELOAD_PROGRAMS_VERBS_H
#define CUMOOR_PRELOAD_PROGRAMS_VERBS_H

#include <stddef.h>
#include <stdint.h>

struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	uintptr_t addr;
};

/* Each returns the sum of its numbers, so that a test knows that they have all arrived. */
int ibv_cmd_reg_mr(int pd, uintptr_t addr, size_t length, int iova, int access, int mr, int command,
		   int command_size, int response, int response_size);
int ibv_cmd_rereg_mr(int mr, uint32_t flags, uintptr_t addr, size_t length, int iova, int access,
		     int pd, int command, int command_size, int response, int response_size);
int ibv_cmd_reg_mr_ex(int pd, int mr, const struct mr_init_attr *attributes);
int ibv_dontfork_range(uintptr_t addr, size_t length);

const char *ibv_node_type_str(int type);

enum registration {
	REGISTER,
	REGISTER_AGAIN,
	REGISTER_DESCRIBED,
	REGISTER_BY_DEVX,
	/* These do not use the address. */
	CHANGE_ACCESS,
	REGISTER_DESCRIPTOR,
	REGISTRATIONS
};

/* 0 if the call has reached libibverbs whole. */
int provider_register(enum registration how, uintptr_t addr, size_t length);

#endif
