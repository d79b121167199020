// SPDX-License-Identifier: MIT
#include "preload/support/kinds.h"

#include <sys/mman.h>

#define ROW 1024 /* elements of 4 bytes */
#define ROW_BYTES (ROW * sizeof(float))

CUmemAllocationProp pages_on(CUmemLocationType type, int id)
{
	return (CUmemAllocationProp){ .type = CU_MEM_ALLOCATION_TYPE_PINNED,
				      .location = { .type = type, .id = id } };
}

CUmemoryPool create_pool(CUdevice card)
{
	CUmemPoolProps props = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
				 .location = { .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = card } };
	CUmemoryPool pool;

	CU(cuMemPoolCreate(&pool, &props));
	return pool;
}

CUdeviceptr map_page(CUmemGenericAllocationHandle page, size_t size)
{
	CUmemAccessDesc access = { .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
				   .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUdeviceptr ptr;

	CU(cuMemAddressReserve(&ptr, size, 0, 0, 0));
	CU(cuMemMap(ptr, size, 0, page, 0));
	CU(cuMemSetAccess(ptr, size, &access, 1));
	return ptr;
}

static CUresult get_plain(size_t size, uint64_t *memory)
{
	return cuMemAlloc_v2((CUdeviceptr *)memory, size);
}

static CUresult put_plain(uint64_t memory)
{
	return cuMemFree_v2(memory);
}

/* The rows are narrower than their pitch, which is what counts. */
static CUresult get_pitched(size_t size, uint64_t *memory)
{
	size_t pitch;

	return cuMemAllocPitch_v2((CUdeviceptr *)memory, &pitch, ROW_BYTES - 100, size / ROW_BYTES,
				  4);
}

static CUresult get_async(size_t size, uint64_t *memory)
{
	return cuMemAllocAsync((CUdeviceptr *)memory, size, NULL);
}

static CUresult put_async(uint64_t memory)
{
	return cuMemFreeAsync(memory, NULL);
}

static CUmemoryPool own_pool;

static void create_own_pool(void)
{
	own_pool = create_pool(0);
}

static CUresult get_from_pool(size_t size, uint64_t *memory)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, create_own_pool);
	return cuMemAllocFromPoolAsync((CUdeviceptr *)memory, size, own_pool, NULL);
}

static CUresult get_page(size_t size, uint64_t *memory)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_DEVICE, 0);

	return cuMemCreate((CUmemGenericAllocationHandle *)memory, size, &prop, 0);
}

static CUresult get_host_page(size_t size, uint64_t *memory)
{
	CUmemAllocationProp prop = pages_on(CU_MEM_LOCATION_TYPE_HOST_NUMA, 0);

	return cuMemCreate((CUmemGenericAllocationHandle *)memory, size, &prop, 0);
}

static CUresult put_page(uint64_t memory)
{
	return cuMemRelease(memory);
}

static CUresult get_array(size_t size, uint64_t *memory)
{
	CUDA_ARRAY_DESCRIPTOR shape = { ROW, size / ROW_BYTES, CU_AD_FORMAT_FLOAT, 1 };

	return cuArrayCreate_v2((CUarray *)memory, &shape);
}

static CUresult get_array_3d(size_t size, uint64_t *memory)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = { ROW, 64, size / ROW_BYTES / 64, CU_AD_FORMAT_HALF, 2, 0 };

	return cuArray3DCreate_v2((CUarray *)memory, &shape);
}

static CUresult put_array(uint64_t memory)
{
	return cuArrayDestroy((CUarray)memory);
}

static CUresult get_mipmapped(size_t size, uint64_t *memory)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = {
		ROW, size / ROW_BYTES, 0, CU_AD_FORMAT_SIGNED_INT8, 4, 0
	};

	return cuMipmappedArrayCreate((CUmipmappedArray *)memory, &shape, 1);
}

static CUresult put_mipmapped(uint64_t memory)
{
	return cuMipmappedArrayDestroy((CUmipmappedArray)memory);
}

/* The block outlives the graph that allocates it. */
static CUresult get_by_graph(size_t size, uint64_t *memory)
{
	CUstream s = create_stream(CU_STREAM_NON_BLOCKING);
	CUgraphExec exec;
	CUresult result;

	CU(cuStreamBeginCapture_v2(s, CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuMemAllocAsync((CUdeviceptr *)memory, size, s));
	exec = instantiate(s);
	result = cuGraphLaunch(exec, s);
	CU(cuStreamSynchronize(s));
	CU(cuGraphExecDestroy(exec));
	CU(cuStreamDestroy_v2(s));
	return result;
}

static CUresult put_of_graph(uint64_t memory)
{
	return cuMemFreeAsync(memory, NULL) ?: cuStreamSynchronize(NULL) ?: cuDeviceGraphMemTrim(0);
}

static CUresult get_host_alloc(size_t size, uint64_t *memory)
{
	return cuMemHostAlloc((void **)memory, size, CU_MEMHOSTALLOC_PORTABLE);
}

static CUresult get_alloc_host(size_t size, uint64_t *memory)
{
	return cuMemAllocHost_v2((void **)memory, size);
}

static CUresult put_host(uint64_t memory)
{
	return cuMemFreeHost((void *)memory);
}

/* The memory holds its own size. */
static CUresult get_registered(size_t size, uint64_t *memory)
{
	size_t *ptr = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	ck_assert(ptr != MAP_FAILED);
	*ptr = size;
	*memory = (uintptr_t)ptr;
	return cuMemHostRegister_v2(ptr, size, 0);
}

static CUresult put_registered(uint64_t memory)
{
	size_t *ptr = (size_t *)memory;
	CUresult result = cuMemHostUnregister(ptr);

	munmap(ptr, *ptr);
	return result;
}

const struct kind kinds[KINDS] = {
	{ "cuMemAlloc", get_plain, put_plain, .pinned = false },
	{ "cuMemAllocPitch", get_pitched, put_plain, .pinned = false },
	{ "cuMemAllocAsync", get_async, put_async, .outlives_context = true },
	{ "cuMemAllocFromPoolAsync", get_from_pool, put_async, .outlives_context = true },
	{ "cuMemCreate", get_page, put_page, .outlives_context = true },
	{ "cuArrayCreate", get_array, put_array, .pinned = false },
	{ "cuArray3DCreate", get_array_3d, put_array, .pinned = false },
	{ "cuMipmappedArrayCreate", get_mipmapped, put_mipmapped, .pinned = false },
	{ "cuGraphLaunch", get_by_graph, put_of_graph, .outlives_context = true, .rounded = true },
	{ "cuMemHostAlloc", get_host_alloc, put_host, .pinned = true },
	{ "cuMemAllocHost", get_alloc_host, put_host, .pinned = true },
	{ "cuMemHostRegister", get_registered, put_registered, .pinned = true },
	{ "cuMemCreate", get_host_page, put_page, .pinned = true, .outlives_context = true },
};

uint64_t get_memory(const struct kind *kind, size_t size)
{
	uint64_t memory;

	expect_result(kind->get(size, &memory), CUDA_SUCCESS, kind->call, __FILE__, __LINE__);
	return memory;
}

void trim_driver(void)
{
	CU(cuCtxSynchronize());
	CU(cuDeviceGraphMemTrim(0));
}
