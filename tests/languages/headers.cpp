// SPDX-License-Identifier: MIT
/* cumoor.hpp, on any platform. It leaves files for test_languages.py to read with NumPy. */

#include <atomic>
#include <cstdlib>
#include <cumoor.hpp>
#include <fcntl.h>
#include <numeric>
#include <unistd.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

/* The statement throws that type, with that errno and those words. */
#define THROWS(type, number, words, ...)                                  \
	try {                                                             \
		__VA_ARGS__;                                              \
		expect(false, "it throws", __LINE__);                     \
	} catch (const type &e) {                                         \
		expect(e.code().value() == (number), e.what(), __LINE__); \
		expect(std::strstr(e.what(), words), e.what(), __LINE__); \
	}
#define REFUSED(number, words, ...) THROWS(cumoor::error, number, words, __VA_ARGS__)

using cumoor::device;
using cumoor::host;
using floats = std::vector<float>;

template <class... T>
constexpr bool are_owners = ((std::is_nothrow_move_constructible_v<T> &&
			      std::is_nothrow_move_assignable_v<T> &&
			      std::is_nothrow_destructible_v<T> &&
			      !std::is_copy_constructible_v<T>)&&...);

static_assert(are_owners<cumoor::device_array<int>, cumoor::pinned_array<int>, cumoor::buffer<int>,
			 cumoor::stream, cumoor::model, cumoor::pending_save, cumoor::graph>);
static_assert(std::is_convertible_v<cumoor::out_of_memory *, std::bad_alloc *>);
static_assert(std::is_convertible_v<cumoor::out_of_memory *, std::exception *>);
static_assert(std::is_nothrow_copy_constructible_v<cumoor::out_of_memory>);

static_assert(std::string_view(cumoor::dtype<int16_t>) == "I16");

static void expect(bool condition, const char *what, int line)
{
	if (!condition) {
		std::fprintf(stderr, "line %d: %s\n", line, what);
		std::_Exit(1);
	}
}

static floats counting(size_t count)
{
	floats values(count);

	std::iota(values.begin(), values.end(), 0.0F);
	return values;
}

static floats fetch(device dev, const cumoor::device_array<float> &array)
{
	floats values(array.size());

	cumoor::copy(dev, values, array);
	return values;
}

/* It holds up a stream for a while. Tests stay right however short that turns out to be. */
struct busy_stream {
	device dev;
	cumoor::stream s{ dev };
	std::atomic<bool> passed{ false };

	explicit busy_stream(device on) : dev(on) {}
	~busy_stream() { cumoor_sync(dev.get(), s); }

	void begin() { cumoor::check(cumoor_stream_call(dev.get(), s, hold, this)); }

	static void hold(void *data)
	{
		usleep(50000);
		static_cast<busy_stream *>(data)->passed = true;
	}
};

static void arrays_own_their_blocks(device dev)
{
	cumoor::stream s(dev);
	cumoor::device_array<float> first(dev, 1000, s), second(dev, 64), empty(dev, 0);
	cumoor::pinned_array<float> pinned(dev, 1000);
	const float *block = first.data();

	cumoor::copy(dev, first, counting(1000), s);
	second = std::move(first);
	EXPECT(second.data() == block && second.size() == 1000 && dev.stats().blocks == 1);
	cumoor::copy(dev, pinned, second, s);
	dev.sync(s);
	EXPECT(floats(pinned.begin(), pinned.end()) == counting(1000));
	EXPECT(empty.empty() && !empty.data());
	second.use(nullptr);
	empty.use(s);
	REFUSED(EINVAL, "3 elements to an array of 1000", cumoor::copy(dev, second, counting(3)));
	REFUSED(ENODEV, "no device 99", (void)device(99));
	THROWS(cumoor::out_of_memory, ENOMEM, "1.0 TiB",
	       cumoor::device_array<char>(dev, 1ULL << 40));
	THROWS(cumoor::out_of_memory, ENOMEM, "elements of 8 bytes",
	       cumoor::device_array<double>(dev, SIZE_MAX / 8 + 2));
}

static void files_are_read_and_written(device dev)
{
	cumoor::device_array<float> array(dev, 100);
	int fd = open("raw", O_RDWR | O_CREAT | O_TRUNC, 0600);

	cumoor::write(dev, counting(100), fd, 3);
	cumoor::read(dev, array, fd, 3);
	EXPECT(fetch(dev, array) == counting(100));
	REFUSED(ENODATA, "raw", cumoor::read(dev, array, fd, 4));
	{
		auto stored = cumoor::buffer<float>::from_file(fd, 7, 99);
		auto [values] = cumoor::acquire(host, stored.read());

		EXPECT(stored.size() == 99 && values[98] == 99);
	}
	close(fd);
}

template <class Resource>
static void resources_align(device dev)
{
	Resource pool(dev);
	void *spacer = pool.allocate_sync(1);

	for (size_t alignment : { 1, 256, 512, 1 << 16 }) {
		char *ptr = static_cast<char *>(pool.allocate_sync(100, alignment));
		cumoor_block block = {};

		block.struct_size = sizeof(block);
		cumoor::check(cumoor_block_find(ptr, &block));
		EXPECT(reinterpret_cast<uintptr_t>(ptr) % alignment == 0);
		EXPECT(ptr + 100 <= static_cast<char *>(block.ptr) + block.size);
		pool.deallocate_sync(ptr, 100, alignment);
		EXPECT(!pool.allocate(0, alignment));
		pool.deallocate(nullptr, 0, alignment);
	}
	pool.deallocate_sync(spacer, 1);
	EXPECT(pool == Resource(dev) && pool != Resource(host));
	REFUSED(EINVAL, "not a power of two", pool.allocate_sync(1, 24));
	THROWS(cumoor::out_of_memory, ENOMEM, "more than any", pool.allocate_sync(SIZE_MAX, 512));
}

static void pinned_memory_waits_for_every_stream(device dev)
{
	cumoor::pinned_array<char> pinned(dev, 1 << 20);
	const char *block = pinned.data();
	busy_stream busy(dev);

	busy.begin();
	pinned = {};
	pinned = cumoor::pinned_array<char>(dev, 1 << 20);
	EXPECT(pinned.data() != block || busy.passed);
}

/* At the limit, the only room is a block that a busy stream may still be using. */
static void a_synchronous_block_is_ready(device dev)
{
	constexpr size_t size = 32 << 20;
	uint64_t limit = dev.stats().limit_bytes;
	cumoor::device_resource pool(dev);

	cumoor::check(cumoor_trim(dev.get(), 0));
	cumoor::check(cumoor_limit_set(dev.get(), size));
	for (bool on_its_stream : { true, false }) {
		void *block = pool.allocate_sync(size);
		busy_stream busy(dev);

		busy.begin();
		if (on_its_stream)
			pool.deallocate(busy.s, block, size);
		else
			pool.deallocate_sync(block, size);
		block = pool.allocate_sync(size);
		EXPECT(busy.passed);
		pool.deallocate_sync(block, size);
	}
	cumoor::check(cumoor_limit_set(dev.get(), limit));
}

static void scratch_is_never_null(device dev)
{
	int calls = 0;

	cumoor::with_scratch(dev, nullptr, [&](void *scratch, size_t &bytes) {
		EXPECT(!scratch == !calls++);
		bytes = 0;
		return 0;
	});
	EXPECT(calls == 2);
	REFUSED(EIO, "CUDA error 9", cumoor::with_scratch(dev, nullptr, [](void *ptr, size_t &) {
			return ptr ? 9 : 0;
		}));
}

static void buffers_are_released_with_their_scope(device dev)
{
	cumoor::buffer<float> a(10), b(10);

	REFUSED(ENODATA, "", auto held = cumoor::acquire(dev, a.read()));
	try {
		auto [values] = cumoor::acquire(host, a.overwrite());

		std::iota(values, values + 10, 0.0F);
		REFUSED(EDEADLK, "", auto held = cumoor::acquire(dev, a.read()));
		throw std::range_error("out of the scope");
	} catch (const std::range_error &) {
		auto [to, from] = cumoor::acquire(dev, nullptr, b.overwrite(), a.read());

		static_assert(std::is_same_v<decltype(from), const float *>);
		a = {};
		cumoor::copy(dev, to, from, 10);
	}
	b.prefetch(host);

	auto [values] = cumoor::acquire(host, b.read());

	EXPECT(floats(values, values + 10) == counting(10));
}

static void tasks_may_throw(device dev)
{
	cumoor::buffer<float> in(10), out(10);
	cumoor::graph built;
	auto middle = built.add_temporary<float>(10);
	bool failing = true;
	int others = 0;
	auto pass_on = [&](cumoor_stream s, float *to, const float *from) {
		if (failing)
			throw std::range_error("the first");
		cumoor::copy(dev, to, from, 10, s);
	};

	built.add(
		"fill", host,
		[start = std::make_unique<float>(0)](cumoor_stream, float *to) {
			std::iota(to, to + 10, *start);
		},
		in.overwrite());
	built.add("there", dev, pass_on, middle.overwrite(), in.read());
	built.add("back", dev, pass_on, out.overwrite(), middle.read());
	built.add_edge(0, built.add("other", host, [&](cumoor_stream) { others++; }));
	REFUSED(EINVAL, "",
		built.add(
			"bad", dev, [](cumoor_stream, float *) {},
			cumoor::buffer<float>().write()));

	cumoor::graph moved = std::move(built);

	try {
		moved.run(dev);
	} catch (const std::range_error &) {
		failing = false;
	}
	EXPECT(!failing && others == 1);
	moved.run(host);
	REFUSED(ENOTSUP, "fill", moved.freeze());

	auto [values] = cumoor::acquire(host, out.read());

	EXPECT(floats(values, values + 10) == counting(10));
}

static void a_freeze_passes_an_exception_on(device dev)
{
	cumoor::buffer<float> out(10);
	cumoor::graph graph;
	int calls = 0;

	graph.add(
		"once", dev,
		[&](cumoor_stream, float *) {
			if (!calls++)
				throw cumoor::error(EDOM, "of its own");
		},
		out.overwrite());
	REFUSED(EDOM, "of its own", graph.freeze());
	graph.freeze();
	graph.run(dev);
	EXPECT(calls == 2);
	graph.thaw();
	graph.run(host);
	EXPECT(calls == 3);
}

static void checkpoints_come_back(device dev)
{
	cumoor::device_array<float> array(dev, 6);
	const std::vector<std::complex<double>> complex = { { 1, 2 } };
	cumoor::save_options options;
	int64_t step = 7, loaded = 0;

	EXPECT(!cumoor::model::open_if_exists("none"));
	cumoor::copy(dev, array, counting(6));
	options.metadata["format"] = "pt";

	auto saving = cumoor::save_async(
		dev, "cxx.safetensors",
		{ { "w", array, { 2, 3 } }, { "step", &step, {} }, { "z", complex, { 1 } } },
		options);

	array = {};
	saving.wait();
	EXPECT(saving.done());
	saving.cancel();

	cumoor::model model = cumoor::model::open_if_exists("cxx.safetensors").value();
	auto lazy = model.as_buffer<float>("w");
	auto [values] = cumoor::acquire(host, lazy.read());

	model.load(host, { { "step", &loaded, {} } });
	EXPECT(loaded == 7 && values[5] == 5 && model.metadata() == options.metadata);
	EXPECT(fetch(dev, model.load<float>(dev, "w")) == counting(6) &&
	       model.tensors().size() == 3);
	REFUSED(EINVAL, "saved as F32, not as U32", model.load<uint32_t>(dev, "w"));
	REFUSED(ENOENT, "other", model.load<float>(dev, "other"));
	REFUSED(EINVAL, "const memory", model.load(host, { { "z", complex, { 1 } } }));
	REFUSED(EINVAL, "raw", cumoor::model::open_if_exists("raw"));
}

static void ranks_save_slices(device dev)
{
	floats left = { -1, 0, 1, -1, -1, 3, 4, -1 }, few(5);
	cumoor::buffer<float> right(2);
	int negative = -1;
	cumoor::save_options options;

	{
		auto [values] = cumoor::acquire(host, right.overwrite());

		values[0] = 2;
		values[1] = 5;
	}
	options.ranks = 2;
	options.stamp = "1";
	cumoor::save(
		dev, "cxx",
		{ cumoor::slice("w", left, { 2, 3 }).box({ 0, 0 }, { 2, 2 }).layout(1, { 4, 1 }) },
		options);
	options.rank = 1;
	/* Nobody waits for this one but its destructor. */
	(void)cumoor::save_async(dev, "cxx",
				 { cumoor::slice("w", right, { 2, 3 }).box({ 0, 2 }, { 2, 1 }) },
				 options);
	cumoor::commit("cxx", "1", 2);
	EXPECT(fetch(dev, cumoor::model("cxx").load<float>(dev, "w")) == counting(6));
	REFUSED(EINVAL, "index 5, but its memory has 5",
		cumoor::model("cxx").load(dev, { { "w", few, { 2, 3 } } }));
	REFUSED(EINVAL, "past any memory", cumoor::slice("w", few, { negative, 3 }).get());
	REFUSED(EINVAL, "its start has 1", cumoor::slice("w", few, { 2, 3 }).box({ 0 }, { 1, 1 }));
}

int main()
try {
	device dev(cumoor::rank_info().device);

	for (auto test :
	     { arrays_own_their_blocks, files_are_read_and_written,
	       resources_align<cumoor::device_resource>, resources_align<cumoor::pinned_resource>,
	       pinned_memory_waits_for_every_stream, a_synchronous_block_is_ready,
	       scratch_is_never_null, buffers_are_released_with_their_scope, tasks_may_throw,
	       a_freeze_passes_an_exception_on, checkpoints_come_back, ranks_save_slices }) {
		test(dev);
		dev.sync(CUMOOR_STREAM_ALL);
		EXPECT(!cumoor_leaks_report(dev.get()) && !cumoor_leaks_report(nullptr));
	}
	std::puts("all passed");
} catch (const std::exception &e) {
	expect(false, e.what(), 0);
}
