// SPDX-License-Identifier: MIT
#include "preload/symbols.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* Every later glibc keeps the version that dlsym() first had. */
#ifdef __x86_64__
#define DLSYM_VERSION "GLIBC_2.2.5"
#else
#define DLSYM_VERSION "GLIBC_2.17"
#endif

before_sanitizers dlsym_fn dlsym_of_libc(void)
{
	static _Atomic dlsym_fn found;

	if (!found)
		found = (dlsym_fn)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
	return found;
}

before_sanitizers dlsym_fn dlsym_of_program(void)
{
	static _Atomic dlsym_fn found;

	if (!found)
		found = (dlsym_fn)dlsym_of_libc()(RTLD_NEXT, "dlsym");
	return found;
}

/* No lock is held for the lookups: a thread inside the loader may come here too. */
void symbols_take(struct symbols *symbols, void *handle)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	void *table[MAX_SYMBOLS];

	for (size_t i = 0; i < symbols->count; i++)
		table[i] = dlsym_of_program()(handle, symbols->names[i]);
	dlerror();
	pthread_mutex_lock(&lock);
	if (!symbols->found)
		memcpy(symbols->table, table, symbols->count * sizeof(*table));
	symbols->found = true;
	pthread_mutex_unlock(&lock);
}

const void *object_of(const void *code)
{
	Dl_info info;

	return dladdr(code, &info) ? info.dli_fbase : NULL;
}
