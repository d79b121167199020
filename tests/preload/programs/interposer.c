// SPDX-License-Identifier: MIT
/*
 * Somebody else's library. Preloaded, it reports each cuMemAlloc and passes it on, to the next
 * library or, with INTERPOSER_OPENS set, to what it finds in libcuda.
 */

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int cudnnCreate(void), curl_easy_init(void), finds_itself(void), calls_its_own(void);

CUresult cuMemAlloc(CUdeviceptr *ptr, size_t size)
{
	void *library = getenv("INTERPOSER_OPENS") ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT;
	CUresult (*next)(CUdeviceptr * ptr, size_t size) = dlsym(library, "cuMemAlloc_v2");
	static _Thread_local int depth;
	CUresult result;

	if (!next || depth++) {
		puts(next ? "the interposer is called in a circle" : "the interposer has no next");
		exit(1);
	}
	puts("interposed");
	result = next(ptr, size);
	depth--;
	return result;
}

/* As LLVM's OpenMP does. An answer that is relative to the layer is this function again. */
pid_t getppid(void)
{
	return 0;
}

__attribute__((constructor)) static void check_next(void)
{
	void *next = dlsym(RTLD_NEXT, "getppid");
	Dl_info theirs, own;

	if (dladdr(next, &theirs) && dladdr(check_next, &own) &&
	    theirs.dli_fbase == own.dli_fbase) {
		puts("RTLD_NEXT has led the interposer to itself");
		exit(1);
	}
}

int cudnnCreate(void)
{
	return 1;
}

int curl_easy_init(void)
{
	return 2;
}

/* Opened with RTLD_LOCAL, a library is in its own default scope but in nobody else's. */
int finds_itself(void)
{
	return dlsym(RTLD_DEFAULT, "cudnnCreate") != NULL;
}

CUresult cuArrayDestroy(CUarray hArray)
{
	return CUDA_ERROR_STUB_LIBRARY;
}

int calls_its_own(void)
{
	return cuArrayDestroy(NULL);
}
