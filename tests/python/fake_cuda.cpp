// SPDX-License-Identifier: MIT
/*
 * Enough of CUDA for PyTorch to allocate, copy and capture on cumoor's host platform. Loaded before
 * PyTorch, it takes the place of the runtime's calls and of libcuda. Kernels do nothing.
 */

#include <cuda_runtime_api.h>
#include <cumoor.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>

constexpr int DEVICES = 2;

static cumoor_platform host;
static thread_local int current;
static std::atomic<bool> started, active[DEVICES];
static std::mutex mutex;
static std::set<cudaStream_t> streams[DEVICES];

/* The adapter refuses the platform under its own name. */
__attribute__((constructor)) static void rename_host()
{
	const cumoor_platform *found;

	cumoor_platform_find("host", &found);
	host = *found;
	host.name = "fake";
	cumoor_platform_register(&host);
}

/* The platform needs the settings. Loading them this way reads many files, so it is done once. */
static void start_library()
{
	static std::atomic<bool> done;
	struct cumoor_system_info info = {};

	info.struct_size = sizeof(info);
	if (!done)
		done = !cumoor_system_info(&info);
}

static void *context(int ordinal = current)
{
	void *ctx = nullptr;

	start_library();
	std::lock_guard lock(mutex);
	host.open(ordinal, &ctx);
	active[ordinal] = true;
	return ctx;
}

static void *context_of(cudaStream_t s)
{
	std::unique_lock lock(mutex);
	int ordinal = streams[0].count(s) ? 0 : streams[1].count(s) ? 1 : current;

	lock.unlock();
	return context(ordinal);
}

static cudaError_t result(int err)
{
	return !err ? cudaSuccess : err == -EAGAIN ? cudaErrorNotReady : cudaErrorInvalidValue;
}

template <class Out, class Value> static cudaError_t give(Out *out, Value value)
{
	if (out)
		*out = Out(value);
	return cudaSuccess;
}

#pragma GCC visibility push(default)
extern "C" {

bool fake_cuda_started()
{
	return started;
}

int cuDevicePrimaryCtxGetState(int ordinal, unsigned int *, int *is_active)
{
	return give(is_active, active[ordinal].load());
}

cudaError_t cudaGetLastError()
{
	return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
	started = true;
	return give(count, DEVICES);
}

cudaError_t cudaGetDevice(int *ordinal)
{
	started = true;
	return give(ordinal, current);
}

cudaError_t cudaSetDevice(int ordinal)
{
	active[ordinal] = true;
	return give(&current, ordinal);
}

cudaError_t cudaDriverGetVersion(int *version)
{
	return give(version, CUDART_VERSION);
}

/* Under a limit, the layer gives that as the total. */
static size_t total_memory()
{
	const char *shown = getenv("FAKE_CUDA_TOTAL");

	return shown ? strtoull(shown, nullptr, 10) : 80ULL << 30;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int)
{
	*properties = {};
	properties->major = 9;
	properties->multiProcessorCount = 1;
	properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = 1024;
	properties->warpSize = 32;
	properties->totalGlobalMem = total_memory();
	return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
	give(total, total_memory());
	return result(host.available(context(), available));
}

/* For PyTorch's own allocator. */
cudaError_t cudaMalloc(void **ptr, size_t size)
{
	return result(host.region_alloc(context(), size, ptr));
}

cudaError_t cudaFree(void *ptr)
{
	return ptr ? result(host.region_free(context(), ptr)) : cudaSuccess;
}

cudaError_t cudaHostAlloc(void **ptr, size_t size, unsigned int)
{
	return give(ptr, malloc(size));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *)
{
	return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int, int)
{
	return give(can, 1);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr)
{
	cumoor_memory kind;
	int err = host.classify(context(), ptr, &kind);

	*attributes = {};
	if (!err && kind != CUMOOR_MEMORY_PAGEABLE)
		attributes->type =
			kind == CUMOOR_MEMORY_PINNED ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
	return result(err);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
	give(least, 0);
	return give(greatest, -1);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *s, unsigned int, int)
{
	int err = host.stream_create(context(), false, s);
	std::lock_guard lock(mutex);

	streams[current].insert(*s);
	return result(err);
}

cudaError_t cudaStreamSynchronize(cudaStream_t s)
{
	return result(host.stream_sync(context_of(s), s));
}

cudaError_t cudaStreamQuery(cudaStream_t s)
{
	return result(host.stream_query(context_of(s), s));
}

/* As in the driver, this ruins a capture. It cannot see streams that cumoor made. */
cudaError_t cudaDeviceSynchronize()
{
	std::unique_lock lock(mutex);
	std::set<cudaStream_t> all = streams[current];
	int err = 0;

	lock.unlock();
	all.insert(nullptr);
	for (cudaStream_t s : all)
		err |= host.stream_sync(context(), s);
	return result(err);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int)
{
	return result(host.event_create(context(), reinterpret_cast<void **>(event)));
}

cudaError_t cudaEventDestroy(cudaEvent_t)
{
	return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t s)
{
	return result(host.event_record(context_of(s), event, s));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t s, unsigned int)
{
	return cudaEventRecord(event, s);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
	return result(host.event_query(context(), event));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t s, cudaEvent_t event, unsigned int)
{
	return result(host.stream_wait(context_of(s), s, event));
}

/* The sender's data is there before anybody can ask, so the receiver's event has passed. */
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event)
{
	*handle = { { 1 } };
	return result(host.event_sync(context(), event));
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t)
{
	return cudaEventCreateWithFlags(event, 0);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t size, cudaMemcpyKind, cudaStream_t s)
{
	return result(host.copy(context_of(s), dst, src, size, s));
}

cudaError_t cudaMemsetAsync(void *dst, int value, size_t size, cudaStream_t s)
{
	return result(host.fill(context_of(s), dst, value, size, s));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t s, cudaStreamCaptureMode)
{
	return result(host.graph_begin(context_of(s), s));
}

cudaError_t cudaStreamEndCapture(cudaStream_t s, cudaGraph_t *graph)
{
	return result(host.graph_end(context_of(s), s, reinterpret_cast<void **>(graph)));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t s, cudaStreamCaptureStatus *status,
				     unsigned long long *id, cudaGraph_t *,
				     const cudaGraphNode_t **, const cudaGraphEdgeData **, size_t *)
{
	uint64_t capture;
	int err = host.stream_capture(context_of(s), s, &capture);

	give(id, capture);
	give(status, capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
	return result(err);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t s, cudaStreamCaptureStatus *status)
{
	return cudaStreamGetCaptureInfo(s, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t *, size_t *count)
{
	return give(count, 1);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *runnable, cudaGraph_t graph,
					  unsigned long long)
{
	return give(runnable, graph);
}

cudaError_t cudaGraphDestroy(cudaGraph_t)
{
	return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t s)
{
	return result(host.graph_launch(context_of(s), graph, s));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph)
{
	return result(host.graph_destroy(context(), graph));
}

/* A launch whose configuration is refused is skipped. */
unsigned int __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t)
{
	return 1;
}
}
#pragma GCC visibility pop
