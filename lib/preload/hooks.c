// SPDX-License-Identifier: MIT
#include "preload/hooks.h"

#include <dlfcn.h>
#include <string.h>

#include "preload/captures.h"
#include "preload/contexts.h"
#include "preload/copy.h"
#include "preload/count/count.h"
#include "preload/layer.h"
#include "preload/limit.h"
#include "preload/pool/attributes.h"
#include "preload/pool/ipc.h"
#include "preload/pool/pooled.h"
#include "preload/symbols.h"

static CUresult lookup_replace(CUresult result, void **function);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE(library, name, parameters, arguments, answer)                       \
	static CUresult hook_##name parameters                                     \
	{                                                                          \
		CUresult(*original) parameters = library.name;                     \
		CUresult result = layer_is_on(&(library)) ? (answer) : PASS;       \
                                                                                   \
		return result == PASS ? original arguments : result;               \
	}                                                                          \
                                                                                   \
	exported CUresult export_##name parameters __asm__(#name);                 \
	CUresult export_##name parameters                                          \
	{                                                                          \
		static CUresult(*_Atomic destination) parameters;                  \
                                                                                   \
		if (!destination)                                                  \
			destination = hook_destination(hook_named(#name));         \
		return destination ? destination arguments : CUDA_ERROR_NOT_FOUND; \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

#define DEFINE_DRIVER(...) DEFINE(driver, __VA_ARGS__)
#define DEFINE_NVML(...) DEFINE(nvml, __VA_ARGS__)

DRIVER_CALLS(DEFINE_DRIVER)
NVML_CALLS(DEFINE_NVML)

#define DESCRIBE(library, name) \
	{ #name, (void *const *)&(library).name, library##_find, hook_##name, export_##name },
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
			*function = hooks[i].function;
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
			return *hooks[i].original;
	return function;
}

/* AddressSanitizer refuses to start behind a preloaded library, lest that replace malloc(). */
exported const char *asan_options(void) __asm__("__asan_default_options");
before_sanitizers const char *asan_options(void)
{
	return "verify_asan_link_order=0";
}
