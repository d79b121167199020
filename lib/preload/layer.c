// SPDX-License-Identifier: MIT
#include "preload/layer.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "preload/gate/gate.h"
#include "preload/symbols.h"

#define LIBRARY "libcumoor.so.0"
#define MODULE "/dev/cumoor"
#define NAME_OF(name) "cumoor_" #name,

struct library cumoor;
_Atomic enum layer_mode layer_mode;
_Atomic bool layer_refuses;

static const char *const names[] = { LIBRARY_CALLS(NAME_OF) };

static bool setting_is(const char *name, const char *value)
{
	const char *text = secure_getenv(name);

	return text && !strcasecmp(text, value);
}

static bool platform_is_cuda(void)
{
	const char *platform = secure_getenv("CUMOOR_PLATFORM");

	return !platform || !*platform || !strcmp(platform, "cuda");
}

static enum layer_mode mode_wanted(void)
{
	if (setting_is("CUMOOR_LAYER", "off") || !platform_is_cuda())
		return LAYER_OFF;
	/* compute-sanitizer finds an overrun only where it knows the allocation's bounds. */
	if (secure_getenv("NV_SANITIZER_INJECTION_PORT_BASE"))
		return LAYER_ON;
	return setting_is("CUMOOR_LAYER", "pool") ? LAYER_POOL : LAYER_ON;
}

/* A process must have one library, so the program's own comes before the one beside the layer. */
static void *library_open(void)
{
	void *handle = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
	char path[PATH_MAX];
	const char *slash;
	Dl_info self;

	if (handle || !dladdr(&cumoor, &self))
		return handle;
	slash = strrchr(self.dli_fname, '/');
	snprintf(path, sizeof(path), "%.*s" LIBRARY, slash ? (int)(slash + 1 - self.dli_fname) : 0,
		 self.dli_fname);
	return dlopen(path, RTLD_NOW);
}

/* NULL, or why it cannot be used. */
static const char *library_load(void)
{
	static struct symbols symbols = { &cumoor, names, ARRAY_SIZE(names), false };
	void *handle = library_open();

	if (!handle)
		return dlerror();
	symbols_take(&symbols, handle);
	return cumoor.gate_set ? NULL : "the program has loaded an older " LIBRARY;
}

enum layer_mode layer_wake(void)
{
	enum layer_mode mode = mode_wanted(), before = LAYER_ASLEEP;
	const char *fault = mode == LAYER_OFF ? NULL : library_load();

	if (fault) {
		mode = LAYER_OFF;
	} else if (mode == LAYER_OFF && !access(MODULE, F_OK) && !library_load() &&
		   cumoor.job_is_budgeted()) {
		/* No variable turns an admin's budget off. */
		layer_refuses = !platform_is_cuda();
		mode = LAYER_ON;
	}
	if (!atomic_compare_exchange_strong(&layer_mode, &before, mode))
		return before;
	if (mode >= LAYER_ON)
		gate_start();
	if (fault)
		fprintf(stderr, "cumoor: this process is neither counted nor limited: %s\n", fault);
	return mode;
}

/* The child cannot use CUDA, and other threads may have held the layer's locks. */
static void on_fork_child(void)
{
	layer_mode = LAYER_FORKED;
}

/* cuGraphAddNode() came with CUDA 12.2, after all else that the layer calls. */
CUresult layer_note_init(CUresult result)
{
	static atomic_bool noted;

	if (result || atomic_exchange(&noted, true))
		return result;
	if (!driver.cuGraphAddNode) {
		layer_mode = LAYER_OFF;
		fputs("cumoor: this process is neither counted nor limited: the NVIDIA driver is "
		      "older than CUDA 12.2\n",
		      stderr);
		return result;
	}
	pthread_atfork(NULL, NULL, on_fork_child);
	cumoor.captures_report(0);
	return result;
}

void layer_say_once(_Atomic bool *said, const char *consequence)
{
	if (!atomic_exchange(said, true))
		fprintf(stderr, "cumoor: %s%s\n", cumoor.error(), consequence);
}
