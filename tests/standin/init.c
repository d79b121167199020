// SPDX-License-Identifier: MIT
/* Starting the driver, and its words for errors. */

#include <dlfcn.h>

#include "driver.h"

struct standin standin;
atomic_bool initialised;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static atomic_bool forked;

static void disable_in_child(void)
{
	forked = true;
	initialised = false;
}

/* The real one does this as it starts, so whoever answers dlsym() is entered from inside cuInit().
 */
static bool finds_own_symbols(void)
{
	void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	bool found = self && dlsym(self, "cuInit") && dlsym(self, "cuMemAlloc_v2") &&
		     dlsym(self, "cuGetProcAddress_v2") && dlsym(RTLD_DEFAULT, "cuMemFree_v2");

	if (self)
		dlclose(self);
	return found;
}

CUresult cuInit(unsigned int flags)
{
	REQUIRE(!flags);
	if (forked)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (!initialised && !finds_own_symbols())
		return CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND;
	if (!atomic_exchange(&initialised, true))
		pthread_atfork(NULL, NULL, disable_in_child);
	return CUDA_SUCCESS;
}

CUresult failure_if_due(void)
{
	if (!standin.calls_to_failure || --standin.calls_to_failure)
		return CUDA_SUCCESS;
	standin.calls_to_failure = standin.failure_lasts;
	standin.failures++;
	return standin.failure;
}

CUresult cuDriverGetVersion(int *version)
{
	*version = getenv(STANDIN_LATER) ? STANDIN_LATER_VERSION : STANDIN_VERSION;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
	*text = result == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "the stand-in refuses";
	return CUDA_SUCCESS;
}

/* Like the real tables, this one is nobody else's business. */
CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
	*table = &standin;
	return CUDA_SUCCESS;
}
