// SPDX-License-Identifier: MIT
#include "common/util.h"

#include <limits.h>
#include <string.h>
#include <time.h>

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(larger(count, 1), size);

	if (!memory)
		die("out of host memory");
	return memory;
}

/* The room is always the next power of two, so it need not be stored. */
void *grow(void *items, size_t count, size_t size)
{
	if (count & (count - 1))
		return items;
	items = reallocarray(items, count ? 2 * count : 1, size);
	if (!items)
		die("out of host memory");
	return items;
}

double seconds_now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

struct cumoor_system_info system_info(void)
{
	struct cumoor_system_info info = { .struct_size = sizeof(info) };

	check(cumoor_system_info(&info));
	return info;
}

struct cumoor_device_info device_info(int index)
{
	struct cumoor_device_info info = { .struct_size = sizeof(info) };

	check(cumoor_device_info(index, &info));
	return info;
}

struct cumoor_stats stats_of(struct cumoor_device *dev)
{
	struct cumoor_stats stats = { .struct_size = sizeof(stats) };

	check(cumoor_stats_get(dev, &stats));
	return stats;
}

bool read_first_line(char *text, size_t size, const char *format, ...)
{
	char path[PATH_MAX];
	va_list args;
	FILE *file;
	bool read;

	va_start(args, format);
	vsnprintf(path, sizeof(path), format, args);
	va_end(args);
	file = fopen(path, "re");
	read = file && fgets(text, (int)size, file);
	text[read ? strcspn(text, "\n") : 0] = '\0';
	if (file)
		fclose(file);
	return read;
}
