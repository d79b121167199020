// SPDX-License-Identifier: MIT
/* Somebody else's library, which replaces dlsym(). Its wrapper looks up other calls. */

#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

static void *next_dlsym(void *handle, const char *name)
{
	void *(*next)(void *handle, const char *name) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);

	return next(handle, name);
}

static CUresult get_version(int *version)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	__typeof__(&cuDriverGetVersion) next = next_dlsym(library, "cuDriverGetVersion");

	return dlsym(library, "cuDeviceGetName") ? next(version) : CUDA_ERROR_NOT_FOUND;
}

void *dlsym(void *restrict handle, const char *restrict name)
{
	return strcmp(name, "cuDriverGetVersion") ? next_dlsym(handle, name) : (void *)get_version;
}
