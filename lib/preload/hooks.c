// SPDX-License-Identifier: MIT
#include "preload/hooks.h"

#include <dlfcn.h>
#include <string.h>

#include "preload/captures.h"
#include "preload/contexts.h"
#include "preload/copy.h"
#include "preload/count/claim.h"
#include "preload/count/count.h"
#include "preload/entry.h"
#include "preload/gate/gate.h"
#include "preload/gate/newer.h"
#include "preload/gate/thunks.h"
#include "preload/layer.h"
#include "preload/limit.h"
#include "preload/pool/attributes.h"
#include "preload/pool/ipc.h"
#include "preload/pool/pooled.h"
#include "preload/symbols.h"

static CUresult lookup_replace(CUresult result, void **function);

/* Set during the library's own calls, which the hooks pass on. */
static _Thread_local bool in_library __attribute__((tls_model("initial-exec")));

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE(library, is_gated, is_on, name, parameters, arguments, answer)     \
	CUresult hook_##name parameters, answer_##name parameters;                \
	DEFINE_ENTRY("hook_" #name, "answer_" #name);                             \
                                                                                  \
	__attribute__((used)) CUresult answer_##name parameters                   \
	{                                                                         \
		CUresult(*original) parameters = library.name;                    \
		CUresult result;                                                  \
                                                                                  \
		if (is_gated)                                                     \
			gate_enter();                                             \
		result = (is_on) ? (answer) : PASS;                               \
		if (result == PASS)                                               \
			result = (is_gated) ? WITH_FREED_ROOM(original arguments) \
					    : original arguments;                 \
		if (is_gated)                                                     \
			gate_leave();                                             \
		return result;                                                    \
	}                                                                         \
                                                                                  \
	static CUresult bypass_##name parameters                                  \
	{                                                                         \
		bool was_in_library = in_library;                                 \
		CUresult result;                                                  \
                                                                                  \
		in_library = true;                                                \
		gate_go_round();                                                  \
		result = hook_##name arguments;                                   \
		gate_leave();                                                     \
		in_library = was_in_library;                                      \
		return result;                                                    \
	}                                                                         \
                                                                                  \
	exported CUresult export_##name parameters __asm__(#name);                \
	CUresult export_##name parameters                                         \
	{                                                                         \
		static CUresult(*_Atomic destination) parameters;                 \
		CUresult(*callee) parameters = destination;                       \
                                                                                  \
		if (!callee) {                                                    \
			callee = hook_destination(hook_named(#name));             \
			destination = callee;                                     \
		}                                                                 \
		if (!callee)                                                      \
			callee = hook_namesake(hook_named(#name));                \
		return callee ? callee arguments : CUDA_ERROR_NOT_FOUND;          \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

#define DEFINE_MEMORY(...) DEFINE(driver, true, !in_library && layer_is_on(&driver), __VA_ARGS__)
#define DEFINE_LOOKUP(...) DEFINE(driver, false, true, __VA_ARGS__)
#define DEFINE_NVML(...) DEFINE(nvml, false, layer_is_on(&nvml), __VA_ARGS__)

MEMORY_CALLS(DEFINE_MEMORY)
LOOKUP_CALLS(DEFINE_LOOKUP)
NVML_CALLS(DEFINE_NVML)

#define DESCRIBE(library, call)                             \
	{                                                   \
		.name = #call,                              \
		.original = (void *const *)&(library).call, \
		.find = library##_find,                     \
		.function = hook_##call,                    \
		.bypass = bypass_##call,                    \
		.export = export_##call,                    \
	},
#define DESCRIBE_DRIVER(name, ...) DESCRIBE(driver, name)
#define DESCRIBE_NVML(name, ...) DESCRIBE(nvml, name)

static const struct hook hooks[] = { DRIVER_CALLS(DESCRIBE_DRIVER) NVML_CALLS(DESCRIBE_NVML) };

/* Every hook but NVML's, which another thread may be finding. */
static size_t driver_hooks(void)
{
	return offsetof(struct driver, cuCtxGetCurrent) / sizeof(void *);
}

/* One name has many signatures, so only the driver's own answer says which this is. */
static const struct hook *hook_for(const void *function)
{
	const struct hook *newer = newer_for(function);

	for (size_t i = 0; i < driver_hooks(); i++)
		if (*hooks[i].original == function)
			return &hooks[i];
	for (size_t i = 0; i < thunk_count; i++)
		if (*thunks[i].original == function)
			return &thunks[i];
	return newer;
}

static CUresult lookup_replace(CUresult result, void **function)
{
	const struct hook *hook = result || !*function ? NULL : hook_for(*function);

	if (hook)
		*function = in_library ? hook->bypass ?: *function : hook->function;
	return result;
}

const struct hook *hook_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++)
		if (!strcmp(hooks[i].name, name))
			return &hooks[i];
	for (size_t i = 0; i < thunk_count; i++)
		if (!strcmp(thunks[i].name, name))
			return &thunks[i];
	return NULL;
}

void *hook_original(const struct hook *hook)
{
	return hook->find() ? *hook->original : NULL;
}

void *hook_destination(const struct hook *hook)
{
	void *original = hook_original(hook), *next = dlsym_of_libc()(RTLD_NEXT, hook->name);

	dlerror();
	if (next && next != original && !driver_contains(next))
		return next;
	return original ? hook->function : NULL;
}

exported void *cumoor_layer_bypass(void *function);
void *cumoor_layer_bypass(void *function)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++)
		if (hooks[i].function == function)
			return hooks[i].bypass;
	return function;
}

/*
 * UCX trusts the range and the handle that it has for an address until it sees that freed, which
 * for a block of the pool the driver never does. So it is shown the block being unmapped and
 * mapped.
 */
exported void cumoor_layer_reuse(void *ptr, size_t size);
void cumoor_layer_reuse(void *ptr, size_t size)
{
	if (in_library || layer_mode < LAYER_ON)
		return;
	mapped_only_shown = (CUdeviceptr)ptr;
	gate_go_round();
	hook_cuMemUnmap((CUdeviceptr)ptr, size);
	hook_cuMemMap((CUdeviceptr)ptr, size, 0, 0, 0);
	gate_leave();
	mapped_only_shown = 0;
}

exported void cumoor_layer_call_hook(cumoor_hook_fn fn, const struct cumoor_region *region,
				     void *data);
void cumoor_layer_call_hook(cumoor_hook_fn fn, const struct cumoor_region *region, void *data)
{
	gate_go_round();
	fn(region, data);
	gate_leave();
}

/* AddressSanitizer refuses to start behind a preloaded library, lest that replace malloc(). */
exported const char *asan_options(void) __asm__("__asan_default_options");
before_sanitizers const char *asan_options(void)
{
	return "verify_asan_link_order=0";
}
