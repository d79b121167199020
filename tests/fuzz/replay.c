// SPDX-License-Identifier: MIT
/* fuzz-TARGET FILE...: run the target on each file, with any compiler, and end with the count. */

#include <stdio.h>
#include <sys/stat.h>

#include "fuzz/target.h"

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		FILE *file = fopen(argv[i], "r");
		struct stat st;
		uint8_t *data;

		REQUIRE(file && !fstat(fileno(file), &st));
		data = malloc(st.st_size);
		REQUIRE(fread(data, 1, st.st_size, file) == (size_t)st.st_size);
		LLVMFuzzerTestOneInput(data, st.st_size);
		free(data);
		fclose(file);
	}
	printf("%d passed, 0 failed\n", argc - 1);
	return argc == 1;
}
