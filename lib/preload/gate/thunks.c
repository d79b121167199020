// SPDX-License-Identifier: MIT
#include "preload/gate/thunks.h"

#include "preload/count/claim.h"
#include "preload/entry.h"
#include "preload/gate/gate.h"
#include "preload/words.h"

typedef CUresult (*any_call)(PARAMETERS);

#define DEFINE_THUNK(name, original)                                         \
	CUresult name(PARAMETERS), pass_##name(PARAMETERS);                  \
	DEFINE_ENTRY(#name, "pass_" #name);                                  \
                                                                             \
	__attribute__((used)) CUresult pass_##name(PARAMETERS)               \
	{                                                                    \
		CUresult result;                                             \
                                                                             \
		gate_enter();                                                \
		result = WITH_FREED_ROOM(((any_call)(original))(ARGUMENTS)); \
		gate_leave();                                                \
		return result;                                               \
	}

static CUresult not_found(PARAMETERS)
{
	return CUDA_ERROR_NOT_FOUND;
}

/* A namesake is not remembered, since the driver may yet be loaded. */
static any_call find_callee(const char *name, _Atomic any_call *destination)
{
	const struct hook *hook = hook_named(name);
	any_call callee = hook_destination(hook);

	*destination = callee;
	return callee ?: (any_call)hook_namesake(hook) ?: not_found;
}

#define DEFINE(name)                                                                   \
	DEFINE_THUNK(thunk_##name, driver.gated_##name)                                \
                                                                                       \
	exported CUresult export_##name(PARAMETERS) __asm__("cu" #name);               \
	CUresult export_##name(PARAMETERS)                                             \
	{                                                                              \
		static _Atomic any_call destination;                                   \
		any_call callee = destination;                                         \
		volatile CUresult result;                                              \
                                                                                       \
		result = (callee ?: find_callee("cu" #name, &destination))(ARGUMENTS); \
		return result;                                                         \
	}

GATED_CALLS(DEFINE)

#define DESCRIBE(call)                            \
	{                                         \
		.name = "cu" #call,               \
		.original = &driver.gated_##call, \
		.find = driver_find,              \
		.function = thunk_##call,         \
		.export = export_##call,          \
	},

const struct hook thunks[] = { GATED_CALLS(DESCRIBE) };
const size_t thunk_count = ARRAY_SIZE(thunks);
