// SPDX-License-Identifier: MIT
/*
 * The library never waits for a whole device, since its callers name their streams. Numba and the
 * consumers of DLPack do not, and count on the wait that cuMemFree() implies.
 */

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "support.h"

static struct {
	int (*device)(int *card, int ordinal);
	int (*retain)(void **context, int card);
	int (*release)(int card);
	int (*push)(void *context);
	int (*pop)(void **context);
	int (*synchronize)(void);
} driver;

/* The cuda platform has loaded the driver, which has had all of these since CUDA 11. */
static void driver_find(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);

	driver.device = dlsym(library, "cuDeviceGet");
	driver.retain = dlsym(library, "cuDevicePrimaryCtxRetain");
	driver.release = dlsym(library, "cuDevicePrimaryCtxRelease_v2");
	driver.push = dlsym(library, "cuCtxPushCurrent_v2");
	driver.pop = dlsym(library, "cuCtxPopCurrent_v2");
	driver.synchronize = dlsym(library, "cuCtxSynchronize");
}

static int context_synchronize(int ordinal)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	void *context;
	int card, failed;

	pthread_once(&once, driver_find);
	if (driver.device(&card, ordinal) || driver.retain(&context, card))
		return -EIO;
	failed = driver.push(context);
	if (!failed) {
		failed = driver.synchronize();
		driver.pop(&context);
	}
	driver.release(card);
	return failed ? -EIO : 0;
}

int support_quiesce(int index)
{
	struct cumoor_device_info info = { .struct_size = sizeof(info) };
	const struct cumoor_platform *platform;
	struct cumoor_device *dev;
	void *context;
	int err = cumoor_device_info(index, &info); /* fails after fork(), and late in exit() */

	if (!err)
		err = cumoor_device_get(index, &dev);
	if (!err)
		err = cumoor_device_platform(dev, &platform, &context);
	if (err)
		return err;
	return strcmp(platform->name, "cuda") != 0 ? cumoor_sync(dev, NULL)
						   : context_synchronize(info.ordinal);
}
