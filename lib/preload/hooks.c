// SPDX-License-Identifier: MIT
#include "preload/hooks.h"

#include <dlfcn.h>
#include <string.h>

#include "preload/captures.h"
#include "preload/contexts.h"
#include "preload/copy.h"
#include "preload/count/claim.h"
#include "preload/count/count.h"
#include "preload/layer.h"
#include "preload/limit.h"
#include "preload/pool/attributes.h"
#include "preload/pool/ipc.h"
#include "preload/pool/pooled.h"
#include "preload/symbols.h"

static CUresult lookup_replace(CUresult result, void **function);

/* Set during the library's own calls, which the hooks pass on. */
static _Thread_local bool in_library __attribute__((tls_model("initial-exec")));

/*
 * UCX learns of allocations by writing a jump over the start of each function that dlsym() gives
 * it. It must first move those instructions elsewhere, and knows only a few kinds, so that is how
 * every hook begins. It then sees all that it would have seen in the driver only if every call
 * comes that way: the library's too, and those of a process in which the layer is off.
 */
#if defined(__x86_64__)
#define PATCHABLE_START ".rept 3\nmov $0, %eax\n.endr\njmp "
#else
#define PATCHABLE_START ".rept 5\nmov x16, #0\n.endr\nb "
#endif

#define DEFINE_ENTRY(entry, target)                                                         \
	__asm__(".pushsection .text\n.p2align 4\n.globl " entry "\n.hidden " entry          \
		"\n.type " entry ", %function\n" entry                                      \
		":\n.cfi_startproc\n" PATCHABLE_START target "\n.cfi_endproc\n.size " entry \
		", . - " entry "\n.popsection")

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE(library, is_on, name, parameters, arguments, answer)      \
	CUresult hook_##name parameters, answer_##name parameters;       \
	DEFINE_ENTRY("hook_" #name, "answer_" #name);                    \
                                                                         \
	__attribute__((used)) CUresult answer_##name parameters          \
	{                                                                \
		CUresult(*original) parameters = library.name;           \
		CUresult result = (is_on) ? (answer) : PASS;             \
                                                                         \
		return result == PASS ? original arguments : result;     \
	}                                                                \
                                                                         \
	static CUresult bypass_##name parameters                         \
	{                                                                \
		bool was_in_library = in_library;                        \
		CUresult result;                                         \
                                                                         \
		in_library = true;                                       \
		result = hook_##name arguments;                          \
		in_library = was_in_library;                             \
		return result;                                           \
	}                                                                \
                                                                         \
	exported CUresult export_##name parameters __asm__(#name);       \
	CUresult export_##name parameters                                \
	{                                                                \
		static CUresult(*_Atomic destination) parameters;        \
		CUresult(*callee) parameters = destination;              \
                                                                         \
		if (!callee) {                                           \
			callee = hook_destination(hook_named(#name));    \
			destination = callee;                            \
		}                                                        \
		if (!callee)                                             \
			callee = hook_namesake(hook_named(#name));       \
		return callee ? callee arguments : CUDA_ERROR_NOT_FOUND; \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

#define DEFINE_MEMORY(...) DEFINE(driver, !in_library && layer_is_on(&driver), __VA_ARGS__)
#define DEFINE_LOOKUP(...) DEFINE(driver, true, __VA_ARGS__)
#define DEFINE_NVML(...) DEFINE(nvml, layer_is_on(&nvml), __VA_ARGS__)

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
static CUresult lookup_replace(CUresult result, void **function)
{
	for (size_t i = 0; !result && *function && i < driver_hooks(); i++) {
		if (*hooks[i].original == *function) {
			*function = in_library ? hooks[i].bypass : hooks[i].function;
			break;
		}
	}
	return result;
}

const struct hook *hook_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++)
		if (!strcmp(hooks[i].name, name))
			return &hooks[i];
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
	hook_cuMemUnmap((CUdeviceptr)ptr, size);
	hook_cuMemMap((CUdeviceptr)ptr, size, 0, 0, 0);
	mapped_only_shown = 0;
}

/* AddressSanitizer refuses to start behind a preloaded library, lest that replace malloc(). */
exported const char *asan_options(void) __asm__("__asan_default_options");
before_sanitizers const char *asan_options(void)
{
	return "verify_asan_link_order=0";
}
