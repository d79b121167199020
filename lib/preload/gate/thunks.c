// SPDX-License-Identifier: MIT
/*
 * On both architectures an integer or a pointer takes one register or one word of the stack, which
 * the caller owns. So a thunk hands on as many words as the longest call has, and the driver
 * ignores those that it does not expect. Those are the caller's own variables, and must never be
 * written, not even with what they held. A tail call might do that, so there is none.
 */
#include "preload/gate/thunks.h"

#include <string.h>

#include "preload/count/claim.h"
#include "preload/entry.h"
#include "preload/gate/gate.h"

/* clang-format off */
#define WORDS(W) W(a), W(b), W(c), W(d), W(e), W(f), W(g), W(h), \
		 W(i), W(j), W(k), W(l), W(m), W(n), W(o), W(p)
#define SPARES(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) \
		  X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27)
/* clang-format on */
#define AS_PARAMETER(word) uintptr_t word
#define AS_ARGUMENT(word) word
#define PARAMETERS WORDS(AS_PARAMETER)
#define ARGUMENTS WORDS(AS_ARGUMENT)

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

#define AS_NULL(number) NULL,
static void *_Atomic spare_originals[] = { SPARES(AS_NULL) };

#define DEFINE_SPARE(number) DEFINE_THUNK(spare_##number, spare_originals[number])
SPARES(DEFINE_SPARE)

#define NAME_SPARE(number) spare_##number,
static const any_call spares[] = { SPARES(NAME_SPARE) };

static void *spare_for(void *function)
{
	for (size_t i = 0; i < ARRAY_SIZE(spares); i++) {
		void *original = NULL;

		if (atomic_compare_exchange_strong(&spare_originals[i], &original, function) ||
		    original == function)
			return spares[i];
	}
	gate_condemn("it uses calls of the NVIDIA driver that this cumoor does not know: upgrade "
		     "cumoor");
	return function;
}

void *thunk_for(const char *name, void *function)
{
	static const char *const prefixes[] = { GATED_PREFIXES };

	for (size_t i = 0; i < ARRAY_SIZE(thunks); i++)
		if (*thunks[i].original == function)
			return thunks[i].function;
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return spare_for(function);
	return function;
}
