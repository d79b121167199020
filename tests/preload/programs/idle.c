// SPDX-License-Identifier: MIT
/* A program that has no driver, and only looks whether there is one. It prints what it has mapped.
 */

#include <dlfcn.h>
#include <stdio.h>

int main(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[1024];

	if (dlsym(RTLD_DEFAULT, "cuInit") || dlsym(RTLD_NEXT, "cuMemAlloc_v2") ||
	    dlsym(RTLD_DEFAULT, "nvmlDeviceGetMemoryInfo") || !dlerror()) {
		puts("it has found a driver that is not there");
		return 1;
	}
	while (maps && fgets(line, sizeof(line), maps))
		fputs(line, stdout);
	return 0;
}
