// SPDX-License-Identifier: MIT
/* The cuda platform: the table's operations on the Driver API, in the device's primary context. */

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "platform/cuda/context.h"
#include "platform/pause.h"
#include "platform/platform.h"
#include "sys/settings.h"
#include "sys/util.h"

/* By ordinal. Those that have never been open have no primary context. */
static struct context cards[MAX_DEVICES];
static atomic_int card_count;

static bool has(CUdevice device, CUdevice_attribute attribute)
{
	int value = 0;

	return driver.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value > 0;
}

/* RDMA and export cannot be added to a page later, so every page gets what the card can do. */
static CUmemAllocationProp page_properties(CUdevice device)
{
	CUmemAllocationProp prop = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = { .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device },
	};

	if (has(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
		prop.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	prop.allocFlags.gpuDirectRDMACapable =
		has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
	return prop;
}

static int cuda_init(int *devices)
{
	int err = driver_load();

	if (!err)
		err = driver_check(driver.cuInit(0));
	return err ? err : driver_check(driver.cuDeviceGetCount(devices));
}

static int describe_pages(CUdevice device, struct cumoor_device_info *info)
{
	CUmemAllocationProp prop = page_properties(device);

	if (!has(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
		return 0;
	info->host_pages = true;
	return driver_check(driver.cuMemGetAllocationGranularity(&info->granularity, &prop,
								 CU_MEM_ALLOC_GRANULARITY_MINIMUM));
}

static int cuda_describe(int ordinal, struct cumoor_device_info *info)
{
	CUdevice device;
	CUuuid uuid;
	size_t bytes = 0;
	CUresult result = driver.cuDeviceGet(&device, ordinal);

	if (result == CUDA_SUCCESS)
		result = driver.cuDeviceGetName(info->name, sizeof(info->name) - 1, device);
	if (result == CUDA_SUCCESS)
		result = driver.cuDeviceGetPCIBusId(info->pci, sizeof(info->pci) - 1, device);
	if (result == CUDA_SUCCESS)
		result = driver.cuDeviceGetUuid(&uuid, device);
	if (result == CUDA_SUCCESS)
		result = driver.cuDeviceTotalMem(&bytes, device);
	if (result != CUDA_SUCCESS)
		return driver_errno(result);
	info->memory_bytes = bytes;
	for (size_t i = 0; i < sizeof(uuid.bytes); i++)
		snprintf(info->uuid + 2 * i, 3, "%02x", (unsigned char)uuid.bytes[i]);
	for (char *p = info->pci; *p; p++)
		*p = (char)tolower((unsigned char)*p); /* as sysfs spells it */
	return describe_pages(device, info);
}

/* The handle of a primary context stays the same through a reset, but its modules go. */
static int cuda_open(int ordinal, void **ctx)
{
	struct context *c;
	CUcontext primary;
	CUdevice device;
	int err = ordinal < MAX_DEVICES ? driver_check(driver.cuDeviceGet(&device, ordinal))
					: -ENODEV;

	if (!err)
		err = driver_check(driver.cuDevicePrimaryCtxRetain(&primary, device));
	if (err)
		return err;
	*ctx = c = &cards[ordinal];
	mutex_lock(&c->lock);
	memset(c->kernels, 0, sizeof(c->kernels));
	if (!c->primary) {
		c->ordinal = ordinal;
		c->device = device;
		c->page = page_properties(device);
		c->host_memory_mapped =
			has(device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
		card_count++;
	}
	c->primary = primary;
	mutex_unlock(&c->lock);
	return 0;
}

static int cuda_release(void *ctx)
{
	const struct context *c = ctx;

	return driver_check(driver.cuDevicePrimaryCtxRelease(c->device));
}

static int cuda_available(void *ctx, uint64_t *bytes)
{
	size_t available = 0, total;
	int err = RELAXED(ctx, cuMemGetInfo(&available, &total));

	*bytes = available;
	return err;
}

static int cuda_region_alloc(void *ctx, size_t size, void **ptr)
{
	CUdeviceptr address = 0;
	int err = RELAXED(ctx, cuMemAlloc(&address, size));

	*ptr = (void *)address;
	return err;
}

static int cuda_region_free(void *ctx, void *ptr)
{
	return RELAXED(ctx, cuMemFree((CUdeviceptr)ptr));
}

static int cuda_host_register(void *ctx, void *ptr, size_t size)
{
	unsigned int flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;

	return RELAXED(ctx, cuMemHostRegister(ptr, size, flags));
}

static int cuda_host_unregister(void *ctx, void *ptr)
{
	return RELAXED(ctx, cuMemHostUnregister(ptr));
}

/* The plural call, unlike the singular, succeeds on memory that the driver does not know. */
static int cuda_classify(void *ctx, const void *ptr, enum cumoor_memory *kind)
{
	CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
	unsigned int type = 0;
	void *result = &type;
	int err = IN_CONTEXT(ctx, cuPointerGetAttributes(1, &attribute, &result, (CUdeviceptr)ptr));

	if (!type)
		*kind = CUMOOR_MEMORY_PAGEABLE;
	else
		*kind = type == CU_MEMORYTYPE_HOST ? CUMOOR_MEMORY_PINNED : CUMOOR_MEMORY_DEVICE;
	return err;
}

static int cuda_stream_create(void *ctx, bool urgent, cumoor_stream *s)
{
	int least, priority = 0;
	int err = urgent ? IN_CONTEXT(ctx, cuCtxGetStreamPriorityRange(&least, &priority)) : 0;

	return err ? err
		   : RELAXED(ctx, cuStreamCreateWithPriority(s, CU_STREAM_NON_BLOCKING, priority));
}

static int cuda_stream_destroy(void *ctx, cumoor_stream s)
{
	return platform_check_stream(s) ?: RELAXED(ctx, cuStreamDestroy(s));
}

static int cuda_stream_id(void *ctx, cumoor_stream s, uint64_t *id)
{
	unsigned long long value = 0;
	int err = platform_check_stream(s) ?: IN_CONTEXT(ctx, cuStreamGetId(s, &value));

	*id = value;
	return err;
}

static int cuda_stream_capture(void *ctx, cumoor_stream s, uint64_t *id)
{
	CUstreamCaptureStatus status;
	cuuint64_t value = 0;
	int err = platform_check_stream(s) ?: IN_CONTEXT(ctx, cuStreamIsCapturing(s, &status));

	*id = 0;
	if (err || status == CU_STREAM_CAPTURE_STATUS_NONE)
		return err;
	err = IN_CONTEXT(ctx, cuStreamGetCaptureInfo(s, &status, &value, NULL, NULL, NULL));
	*id = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? value + 1 : RUINED_CAPTURE;
	return err;
}

static int cuda_stream_query(void *ctx, cumoor_stream s)
{
	return platform_check_stream(s) ?: RELAXED(ctx, cuStreamQuery(s));
}

static int cuda_stream_sync(void *ctx, cumoor_stream s)
{
	return platform_check_stream(s) ?: RELAXED(ctx, cuStreamSynchronize(s));
}

static int cuda_stream_wait(void *ctx, cumoor_stream s, void *event)
{
	return platform_check_stream(s) ?: IN_CONTEXT(ctx, cuStreamWaitEvent(s, event, 0));
}

static int cuda_stream_call(void *ctx, cumoor_stream s, void (*fn)(void *data), void *data)
{
	return platform_check_stream(s) ?: IN_CONTEXT(ctx, cuLaunchHostFunc(s, fn, data));
}

static int cuda_event_create(void *ctx, void **event)
{
	return RELAXED(ctx, cuEventCreate((CUevent *)event, CU_EVENT_DISABLE_TIMING));
}

static int cuda_event_record(void *ctx, void *event, cumoor_stream s)
{
	return platform_check_stream(s) ?: IN_CONTEXT(ctx, cuEventRecord(event, s));
}

/* Before CUDA 12.5 there is only the wait, after which any event is as good. */
static int cuda_event_record_all(void *ctx, void *event)
{
	const struct context *c = ctx;

	if (driver.cuCtxRecordEvent)
		return RELAXED(ctx, cuCtxRecordEvent(c->primary, event));
	return RELAXED(ctx, cuCtxSynchronize())
		       ?: cuda_event_record(ctx, event, CUMOOR_STREAM_LEGACY);
}

static int cuda_event_query(void *ctx, void *event)
{
	return RELAXED(ctx, cuEventQuery(event));
}

static int cuda_event_sync(void *ctx, void *event)
{
	return RELAXED(ctx, cuEventSynchronize(event));
}

/* NULL unless @ptr is the memory of an open card. */
static CUcontext card_of(void *ctx, const void *ptr)
{
	CUpointer_attribute attributes[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL };
	unsigned int type = 0;
	int ordinal = -1;
	void *results[] = { &type, &ordinal };

	if (IN_CONTEXT(ctx, cuPointerGetAttributes(2, attributes, results, (CUdeviceptr)ptr)) ||
	    type != CU_MEMORYTYPE_DEVICE || ordinal < 0 || ordinal >= MAX_DEVICES)
		return NULL;
	return cards[ordinal].primary;
}

/*
 * Between cards, the plain call reaches mapped pages only where both have been given access. The
 * peer call needs none, but a graph cannot record it.
 */
static int cuda_copy(void *ctx, void *dst, const void *src, size_t size, cumoor_stream s)
{
	CUcontext to = card_count > 1 ? card_of(ctx, dst) : NULL;
	CUcontext from = to ? card_of(ctx, src) : NULL;
	uint64_t capture;
	int err = platform_check_stream(s);

	PAUSE_SCOPE();
	if (err)
		return err;
	if (from && from != to && !cuda_stream_capture(ctx, s, &capture) && !capture)
		return RELAXED(ctx, cuMemcpyPeerAsync((CUdeviceptr)dst, to, (CUdeviceptr)src, from,
						      size, s));
	return RELAXED(ctx, cuMemcpyAsync((CUdeviceptr)dst, (CUdeviceptr)src, size, s));
}

static int cuda_fill(void *ctx, void *dst, uint8_t value, size_t size, cumoor_stream s)
{
	PAUSE_SCOPE();
	return platform_check_stream(s)
		       ?: IN_CONTEXT(ctx, cuMemsetD8Async((CUdeviceptr)dst, value, size, s));
}

static int cuda_address_reserve(void *ctx, size_t size, void **ptr)
{
	CUdeviceptr address = 0;
	int err = RELAXED(ctx, cuMemAddressReserve(&address, size, 0, 0, 0));

	*ptr = (void *)address;
	return err;
}

static int cuda_address_free(void *ctx, void *ptr, size_t size)
{
	return ANY_CONTEXT(cuMemAddressFree((CUdeviceptr)ptr, size));
}

static int cuda_page_create(void *ctx, size_t size, int host_node, uint64_t *page)
{
	const struct context *c = ctx;
	const CUmemAllocationProp host = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = { .type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = host_node },
	};
	CUmemGenericAllocationHandle handle = 0;
	int err = RELAXED(ctx, cuMemCreate(&handle, size, host_node < 0 ? &c->page : &host, 0));

	*page = handle;
	return err;
}

static int cuda_page_release(void *ctx, uint64_t page)
{
	return ANY_CONTEXT(cuMemRelease(page));
}

static int cuda_page_map(void *ctx, void *ptr, size_t size, uint64_t page)
{
	return RELAXED(ctx, cuMemMap((CUdeviceptr)ptr, size, 0, page, 0));
}

static int cuda_page_access(void *ctx, void *ptr, size_t size)
{
	const struct context *c = ctx;
	CUmemAccessDesc access = { .location = c->page.location,
				   .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

	return RELAXED(ctx, cuMemSetAccess((CUdeviceptr)ptr, size, &access, 1));
}

static int cuda_page_unmap(void *ctx, void *ptr, size_t size)
{
	return ANY_CONTEXT(cuMemUnmap((CUdeviceptr)ptr, size));
}

static int cuda_page_export(void *ctx, uint64_t page, int *fd)
{
	CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	int err = RELAXED(ctx, cuMemExportToShareableHandle(fd, page, type, 0));

	if (!err)
		fcntl(*fd, F_SETFD, FD_CLOEXEC);
	return err;
}

static int cuda_page_import(void *ctx, int fd, uint64_t *page)
{
	CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	CUmemGenericAllocationHandle handle = 0;
	int err = RELAXED(ctx, cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd, type));

	*page = handle;
	return err;
}

static int cuda_peer_enable(void *ctx, void *owner_ctx)
{
	const struct context *c = ctx, *owner = owner_ctx;
	int err = 0;

	if (c->primary != owner->primary)
		err = RELAXED(ctx, cuCtxEnablePeerAccess(owner->primary, 0));
	return err == -EALREADY ? 0 : err;
}

/* In the global mode, another thread's cudaMalloc() would fail, and ruin the capture. */
static int cuda_graph_begin(void *ctx, cumoor_stream s)
{
	return IN_CONTEXT(ctx, cuStreamBeginCapture(s, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static int cuda_graph_end(void *ctx, cumoor_stream s, void **graph)
{
	CUgraph recorded;
	int err = IN_CONTEXT(ctx, cuStreamEndCapture(s, &recorded));

	if (err)
		return err;
	err = RELAXED(ctx, cuGraphInstantiateWithFlags((CUgraphExec *)graph, recorded, 0));
	driver.cuGraphDestroy(recorded);
	return err;
}

static int cuda_graph_launch(void *ctx, void *graph, cumoor_stream s)
{
	PAUSE_SCOPE();
	return IN_CONTEXT(ctx, cuGraphLaunch(graph, s));
}

static int cuda_graph_destroy(void *ctx, void *graph)
{
	return RELAXED(ctx, cuGraphExecDestroy(graph));
}

static int cuda_stamp_create(void *ctx, void **event)
{
	return RELAXED(ctx, cuEventCreate((CUevent *)event, CU_EVENT_DEFAULT));
}

static int cuda_stamp_elapsed(void *ctx, void *from, void *to, uint64_t *ns)
{
	float ms = 0;
	int err = RELAXED(ctx, cuEventElapsedTime(&ms, from, to));

	*ns = ms > 0 ? (uint64_t)((double)ms * NS_PER_MS) : 0;
	return err;
}

static int cuda_within(void *ctx, int (*fn)(void *data), void *data)
{
	int pushed = enter(ctx), result;

	if (pushed < 0)
		return pushed;
	result = fn(data);
	leave(pushed, CUDA_SUCCESS);
	return result;
}

const struct cumoor_platform cuda_platform = {
	.struct_size = sizeof(struct cumoor_platform),
	.name = "cuda",
	.init = cuda_init,
	.describe = cuda_describe,
	.open = cuda_open,
	.available = cuda_available,
	.region_alloc = cuda_region_alloc,
	.region_free = cuda_region_free,
	.host_register = cuda_host_register,
	.host_unregister = cuda_host_unregister,
	.classify = cuda_classify,
	.stream_create = cuda_stream_create,
	.stream_destroy = cuda_stream_destroy,
	.stream_id = cuda_stream_id,
	.stream_capture = cuda_stream_capture,
	.stream_query = cuda_stream_query,
	.stream_sync = cuda_stream_sync,
	.stream_wait = cuda_stream_wait,
	.stream_call = cuda_stream_call,
	.event_create = cuda_event_create,
	.event_record = cuda_event_record,
	.event_query = cuda_event_query,
	.event_sync = cuda_event_sync,
	.copy = cuda_copy,
	.fill = cuda_fill,
	.address_reserve = cuda_address_reserve,
	.address_free = cuda_address_free,
	.page_create = cuda_page_create,
	.page_release = cuda_page_release,
	.page_map = cuda_page_map,
	.page_access = cuda_page_access,
	.page_unmap = cuda_page_unmap,
	.page_export = cuda_page_export,
	.page_import = cuda_page_import,
	.peer_enable = cuda_peer_enable,
	.scatter = cuda_scatter,
	.graph_begin = cuda_graph_begin,
	.graph_end = cuda_graph_end,
	.graph_launch = cuda_graph_launch,
	.graph_destroy = cuda_graph_destroy,
	.stamp_create = cuda_stamp_create,
	.stamp_elapsed = cuda_stamp_elapsed,
	.within = cuda_within,
	.add = cuda_add,
	.event_record_all = cuda_event_record_all,
	.release = cuda_release,
};
