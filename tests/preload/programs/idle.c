// SPDX-License-Identifier: MIT
/* A program that has no driver, and only looks whether there is one. It prints what it has mapped.
 */

#include <dlfcn.h>
#include <stdio.h>

static void call_library(const char *file)
{
	int (*call)(void) = dlsym(dlopen(file, RTLD_NOW | RTLD_LOCAL), "calls_its_own");

	printf("its own gave %d\n", call());
}

int main(int argc, char **argv)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[1024];

	if (dlsym(RTLD_DEFAULT, "cuInit") || dlsym(RTLD_NEXT, "cuMemAlloc_v2") ||
	    dlsym(RTLD_DEFAULT, "nvmlDeviceGetMemoryInfo") || !dlerror()) {
		puts("it has found a driver that is not there");
		return 1;
	}
	if (argc > 1)
		call_library(argv[1]);
	while (maps && fgets(line, sizeof(line), maps))
		fputs(line, stdout);
	return 0;
}
