// SPDX-License-Identifier: MIT
#include "preload/driver.h"

#include <dlfcn.h>

#include "preload/symbols.h"
#include "preload/util.h"

#define NAME_OF(name, ...) #name,
#define NAME_OF_GATED(name) "cu" #name,

struct driver driver;
struct nvml nvml;

static void *_Atomic driver_handle;
static const struct link_map *_Atomic driver_map;
static const void *_Atomic driver_base;

static const char *const driver_names[] = { DRIVER_CALLS(NAME_OF) DRIVER_HELPERS(NAME_OF)
						    GATED_CALLS(NAME_OF_GATED) };
static const char *const nvml_names[] = { NVML_CALLS(NAME_OF) "nvmlDeviceGetPciInfo_v3",
					  "nvmlDeviceGetUUID" };

_Static_assert(ARRAY_SIZE(driver_names) <= MAX_SYMBOLS, "symbols_take() has room for them");

/* The handle is kept, so that the functions stay where they are. */
static void *handle_if_loaded(const char *soname)
{
	return dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
}

bool driver_find(void)
{
	static struct symbols symbols = { &driver, driver_names, ARRAY_SIZE(driver_names), false };
	void *handle = symbols.found ? NULL : handle_if_loaded("libcuda.so.1");
	struct link_map *map;

	if (handle && !dlinfo(handle, RTLD_DI_LINKMAP, &map)) {
		driver_handle = handle;
		driver_base = object_of(map->l_ld);
		driver_map = map;
		symbols_take(&symbols, handle);
	}
	return symbols.found;
}

bool nvml_find(void)
{
	static struct symbols symbols = { &nvml, nvml_names, ARRAY_SIZE(nvml_names), false };
	void *handle = symbols.found ? NULL : handle_if_loaded("libnvidia-ml.so.1");

	if (handle)
		symbols_take(&symbols, handle);
	return symbols.found;
}

const struct link_map *driver_object(void)
{
	return driver_map;
}

bool driver_contains(const void *code)
{
	return driver_map && object_of(code) == driver_base;
}

void *driver_own(const char *name)
{
	void *function = dlsym_of_libc()(driver_handle, name);

	dlerror();
	return function;
}
