// SPDX-License-Identifier: MIT
#include "allocator.h"

#include <c10/util/env.h>

#include "error.h"
#include "history.h"
#include "pool_state.h"
#include "report.h"
#include "share/share.h"

namespace cumoor
{

class Allocator final : public api::CUDAAllocator
{
	using Index = c10::DeviceIndex;

public:
	/* PyTorch asserts that this is the backend that its settings name, whenever it reads them.
	 */
	std::string name() override
	{
		return replaced->name();
	}

	void init(int count) override
	{
		devices = count;
	}

	bool initialized() override
	{
		return devices;
	}

	/*
	 * Blocks
	 */

	c10::DataPtr allocate(size_t size) override
	{
		Index index = c10::cuda::current_device();

		return as_data(alloc_on(index, size), index);
	}

	void *raw_alloc(size_t size) override
	{
		return alloc_on(c10::cuda::current_device(), size);
	}

	void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override
	{
		Index index = c10::cuda::current_device();

		return size ? Device::get(index).alloc(size, stream, false) : nullptr;
	}

	void raw_delete(void *ptr) override
	{
		TORCH_CHECK(free_anywhere(ptr), "cumoor: invalid device pointer: ", ptr);
	}

	c10::DeleterFnPtr raw_deleter() const override
	{
		return deleter;
	}

	void copy_data(void *dst, const void *src, size_t size) const override
	{
		C10_CUDA_CHECK(cudaMemcpyAsync(dst, src, size, cudaMemcpyDeviceToDevice,
					       c10::cuda::getCurrentCUDAStream()));
	}

	/* It goes by the address, since PyTorch wraps the deleter of a tensor that it has shared.
	 */
	void recordStream(const c10::DataPtr &data, CUDAStream stream) override
	{
		Device *owner = data.device().has_index() && data.device().is_cuda()
					? Device::if_open(data.device().index())
					: nullptr;
		cudaStream_t handle = stream.stream();

		if (!owner)
			return;
		Device::get(stream.device_index())
			.streams.identify(handle, is_pooled(stream, handle));
		owner->ledger.with(data.get(), [&](Block &block) {
			bool own = handle == block.stream.handle &&
				   stream.device_index() == owner->index;

			if (!own && !std::count(block.uses.begin(), block.uses.end(), stream))
				block.uses.push_back(stream);
		});
	}

	void *getBaseAllocation(void *ptr, size_t *size) override
	{
		if (is_sourced(ptr))
			return replaced->getBaseAllocation(ptr, size);
		cumoor_block block = block_at(ptr);

		if (size)
			*size = block.size;
		if (size && block.region)
			Device::any([&](Device &device) {
				return device.dev == block.dev &&
				       (*size = device.pages.holding(ptr).size);
			});
		return block.region ? block.region : block.ptr;
	}

	/*
	 * The limit, and idle memory
	 */

	double getMemoryFraction(Index index) override
	{
		return Device::get(index).fraction();
	}

	void setMemoryFraction(double fraction, Index index) override
	{
		Device::get(index).set_fraction(fraction);
	}

	void cacheInfo(Index index, size_t *largest) override
	{
		*largest = Device::get(index).room();
	}

	void emptyCache(PoolId pool) override
	{
		Device::any([&](Device &device) {
			if (forked || !device.pools.collect())
				return false;
			imports_close_dropped();
			device.sourced.empty(pool);
			if (pool == PoolId())
				check(cumoor_trim(device.dev, 0));
			return false;
		});
	}

	void enable(bool caching) override
	{
		if (!caching)
			left_out("turning caching off",
				 "CUMOOR_POISON=on shows uses after a free.");
	}

	bool isEnabled() const override
	{
		return true;
	}

	/*
	 * Statistics and history
	 */

	api::DeviceStats getDeviceStats(Index index) override
	{
		Device *device = if_open(index);

		return device ? report_stats(*device) : api::DeviceStats();
	}

	void resetAccumulatedStats(Index index) override
	{
		if (Device *device = if_open(index)) {
			device->pages.reset_totals();
			device->segments.reset(&Stat::reset_accumulated);
			device->ledger.reset(&Stat::reset_accumulated);
			device->ledger.with_stats([](api::DeviceStats &stats) {
				stats.num_ooms = stats.num_alloc_retries = 0;
			});
		}
	}

	void resetPeakStats(Index index) override
	{
		if (Device *device = if_open(index)) {
			device->pages.reset_peaks();
			device->segments.reset(&Stat::reset_peak);
			device->ledger.reset(&Stat::reset_peak);
		}
	}

	api::SnapshotInfo snapshot(PoolId pool, bool with_traces) override
	{
		api::SnapshotInfo snapshot = {};

		Device::any([&](Device &device) {
			report_segments(device, pool, snapshot.segments);
			history.note(History::Action::SNAPSHOT, device.index, nullptr, 0);
			return false;
		});
		if (with_traces) {
			snapshot.device_traces.resize(c10::cuda::device_count());
			history.copy_to(snapshot);
		}
		snapshot.config_metadata.expandable_segments = true;
		snapshot.config_metadata.max_split_size = SIZE_MAX;
		return snapshot;
	}

	std::vector<api::StreamSegmentSize> getExpandableSegmentSizes(Index) override
	{
		left_out("the sizes of expandable segments", "memory_snapshot() lists its pages.");
	}

	bool isHistoryEnabled() override
	{
		return history.enabled();
	}

	void recordHistory(bool enabled, api::CreateContextFn recorder, size_t most,
			   api::RecordContext when, bool clear,
			   const std::vector<std::string> &skipped) override
	{
		History::Options options;

		if (enabled)
			options = { recorder, when, std::max<size_t>(most, 1), {} };
		for (const std::string &action : skipped)
			options.skipped.push_back(
				c10::CachingDeviceAllocator::parseTraceEntryAction(action));
		history.configure(std::move(options), clear);
	}

	void
	recordAnnotation(const std::vector<std::pair<std::string, std::string>> &words) override
	{
		history.annotate(words);
	}

	void pushCompileContext(std::string &context) override
	{
		History::compile_contexts.push_back(context);
	}

	void popCompileContext() override
	{
		if (!History::compile_contexts.empty())
			History::compile_contexts.pop_back();
	}

	void setUserMetadata(const std::string &metadata) override
	{
		History::user_metadata = metadata;
	}

	std::string getUserMetadata() override
	{
		return History::user_metadata;
	}

	void attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) override
	{
		history.attach(std::move(observer));
	}

	/* That hook would go on using a registration after its page has moved. */
	void attachAllocatorTraceTracker(api::AllocatorTraceTracker tracker) override
	{
		for (const char *name : { "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
					  "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK" })
			if (c10::utils::check_env(name).value_or(false))
				left_out(name, "Unset it.");
		history.attach(std::move(tracker));
	}

	/* Only newer releases have these two, so they cannot say `override`. */
	bool supportsUserMetadata()
	{
		return true;
	}

	/* It is for a policy of PyTorch's that rejects allocations early. cumoor rejects none. */
	void attachOomRejectionObserver(api::OutOfMemoryObserver)
	{
	}

	/*
	 * Graphs and private pools
	 */

	void beginAllocateToPool(Index index, PoolId pool, Pools::Filter filter) override
	{
		Device::get(index).pools.begin(pool, std::move(filter));
	}

	void endAllocateToPool(Index index, PoolId pool) override
	{
		Device::get(index).pools.end(pool);
	}

	void releasePool(Index index, PoolId pool) override
	{
		if (!forked && Device::get(index).pools.release(pool))
			Device::get(index).sourced.close(pool);
	}

	int getPoolUseCount(Index index, PoolId pool) override
	{
		return forked ? 1 : Device::get(index).pools.users(pool);
	}

	void createOrIncrefPool(Index index, PoolId pool,
				std::shared_ptr<api::CUDAAllocator> source) override
	{
		if (source)
			Device::get(index).sourced.open(pool, source);
		Device::get(index).pools.hold(pool, bool(source));
	}

	/* The idle pages of cumoor's pools, but for a graph's, always serve others. */
	void setUseOnOOM(Index index, PoolId pool, bool lends) override
	{
		if (!forked && Device::get(index).pools.find(pool)->sourced)
			Device::get(index).sourced.set_lending(pool, lends);
	}

	void setNoSplit(Index index, PoolId pool) override
	{
		if (Device::get(index).pools.find(pool)->sourced)
			return replaced->setNoSplit(index, pool);
		left_out("MemPool(no_split=True)", "Its pages move, so splitting strands none.");
	}

	bool checkPoolLiveAllocations(Index index, PoolId pool,
				      const std::unordered_set<void *> &expected) override
	{
		std::map<void *, Block> live = Device::get(index).ledger.list(pool);

		return live.size() == expected.size() &&
		       std::all_of(expected.begin(), expected.end(),
				   [&](void *ptr) { return live.count(ptr); });
	}

	std::shared_ptr<api::AllocatorState> getCheckpointState(Index index, PoolId pool) override
	{
		return pool_state_save(Device::get(index), pool);
	}

	api::CheckpointDelta
	setCheckpointPoolState(Index index, std::shared_ptr<api::AllocatorState> state) override
	{
		return pool_state_restore(Device::get(index), *state);
	}

	/*
	 * Other devices and processes
	 */

	void enablePeerAccess(Index user, Index owner) override
	{
		check(cumoor_peer_enable(Device::get(owner).dev, Device::get(user).dev));
	}

	/* Between mapped pages of devices that are not peers, only the second call works. */
	cudaError_t memcpyAsync(void *dst, int to, const void *src, int from, size_t size,
				cudaStream_t stream, bool peers) override
	{
		if (peers || to == from)
			return cudaMemcpyAsync(dst, src, size, cudaMemcpyDeviceToDevice, stream);
		return cudaMemcpyPeerAsync(dst, to, src, from, size, stream);
	}

	api::ShareableHandle shareIpcHandle(void *ptr) override
	{
		return is_sourced(ptr) ? replaced->shareIpcHandle(ptr) : share(ptr);
	}

	std::shared_ptr<void> getIpcDevPtr(std::string handle) override
	{
		if (is_ticket(handle))
			return redeem(handle);
		return started_replaced().getIpcDevPtr(std::move(handle));
	}

private:
	static void *alloc_on(Index index, size_t size)
	{
		if (!size)
			return nullptr;
		CUDAStream stream = current_stream(index).value_or(
			CUDAStream(CUDAStream::UNCHECKED,
				   c10::Stream(c10::Stream::DEFAULT, { c10::kCUDA, index })));
		cudaStream_t handle = stream.stream();

		return Device::get(index).alloc(size, handle, is_pooled(stream, handle));
	}

	static bool is_sourced(void *ptr)
	{
		bool sourced = false;

		Device::any([&](Device &device) {
			return device.ledger.with(
				ptr, [&](const Block &block) { sourced = block.sourced(); });
		});
		return sourced;
	}

	Device *if_open(Index index) const
	{
		TORCH_CHECK(index < c10::cuda::device_count(), "Invalid device argument ",
			    int(index));
		return Device::if_open(index);
	}

	std::atomic<int> devices{ 0 };
};

api::CUDAAllocator *allocator_create(api::CUDAAllocator *current)
{
	replaced = current;
	return new Allocator;
}

} // namespace cumoor
