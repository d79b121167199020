// SPDX-License-Identifier: MIT
#include "platform/host/host.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/platform.h"
#include "sys/error.h"
#include "sys/settings.h"

static struct host_device devices[MAX_DEVICES];

/* How full each device is, and what tells this set of them from others. */
static _Atomic uint64_t own_usage[MAX_DEVICES], *usage = own_usage;
static uint64_t identity;

static int share_devices(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666), err = 0;
	void *shared = MAP_FAILED;
	struct stat st;

	if (fd < 0)
		return last_errno();
	if (!fstat(fd, &st) && !ftruncate(fd, sizeof(own_usage)))
		shared = mmap(NULL, sizeof(own_usage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (shared == MAP_FAILED) {
		err = last_errno();
	} else {
		usage = shared;
		identity = ~(uint64_t)st.st_ino;
	}
	close(fd);
	return err;
}

static int host_init(int *count)
{
	*count = (int)settings.host_devices;
	identity = getpid();
	return settings.host_cards ? share_devices(settings.host_cards) : 0;
}

static int host_describe(int ordinal, struct cumoor_device_info *info)
{
	const char *pci = settings.host_pci;

	snprintf(info->name, sizeof(info->name), "host memory");
	info->memory_bytes = settings.host_memory;
	info->granularity = 2 * MIB;
	info->host_pages = true;
	snprintf(info->uuid, sizeof(info->uuid), "%016" PRIx64 "%016x", identity, ordinal);
	for (; pci && ordinal; ordinal--) {
		pci = strchr(pci, ',');
		pci = pci ? pci + 1 : NULL;
	}
	if (pci)
		snprintf(info->pci, sizeof(info->pci), "%.*s", (int)strcspn(pci, ","), pci);
	return 0;
}

static int host_open(int ordinal, void **ctx)
{
	struct host_device *device = &devices[ordinal];

	if (!device->opened) {
		device->memfd = memfd_create("cumoor-host-device", MFD_CLOEXEC);
		if (device->memfd < 0)
			return last_errno();
		device->ordinal = ordinal;
		device->used = &usage[ordinal];
		device->opened = true;
	}
	*ctx = device;
	return 0;
}

static int host_peer_enable(void *ctx, void *owner_ctx)
{
	return host_chance_failure();
}

/* It has no context to make current, but fails as one that has might. */
static int host_within(void *ctx, int (*fn)(void *data), void *data)
{
	return host_chance_failure() ?: fn(data);
}

const struct cumoor_platform host_platform = {
	.struct_size = sizeof(struct cumoor_platform),
	.name = "host",
	.init = host_init,
	.describe = host_describe,
	.open = host_open,
	.available = host_available,
	.region_alloc = host_region_alloc,
	.region_free = host_region_free,
	.host_register = host_host_register,
	.host_unregister = host_host_unregister,
	.classify = host_classify,
	.stream_create = host_stream_create,
	.stream_destroy = host_stream_destroy,
	.stream_id = host_stream_id,
	.stream_capture = host_stream_capture,
	.stream_query = host_stream_query,
	.stream_sync = host_stream_sync,
	.stream_wait = host_stream_wait,
	.stream_call = host_stream_call,
	.event_create = host_event_create,
	.event_record = host_event_record,
	.event_query = host_event_query,
	.event_sync = host_event_sync,
	.copy = host_copy,
	.fill = host_fill,
	.address_reserve = host_address_reserve,
	.address_free = host_address_free,
	.page_create = host_page_create,
	.page_release = host_page_release,
	.page_map = host_page_map,
	.page_access = host_page_access,
	.page_unmap = host_page_unmap,
	.page_export = host_page_export,
	.page_import = host_page_import,
	.peer_enable = host_peer_enable,
	.scatter = host_scatter,
	.graph_begin = host_graph_begin,
	.graph_end = host_graph_end,
	.graph_launch = host_graph_launch,
	.graph_destroy = host_graph_destroy,
	.stamp_create = host_stamp_create,
	.stamp_elapsed = host_stamp_elapsed,
	.within = host_within,
	.add = host_add,
	.event_record_all = host_event_record_all,
};
