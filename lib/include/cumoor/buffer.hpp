/* SPDX-License-Identifier: MIT */
/* Buffers, which move to wherever they are acquired. */
#ifndef CUMOOR_BUFFER_HPP
#define CUMOOR_BUFFER_HPP

#include <array>
#include <tuple>

#include "array.hpp"

namespace cumoor
{

/* A buffer and what is done with it. T is const if it is only read. */
template <class T>
struct access {
	cumoor_access raw;
};

template <class T>
class buffer
{
	static_assert(detail::is_plain<T>, "elements are moved as bytes");
	static_assert(alignof(T) <= detail::block_alignment, "buffers are aligned to 256 bytes");

public:
	buffer() = default;

	/* It has no contents until it is written. */
	explicit buffer(size_t count)
	{
		cumoor_buffer *handle;

		check(cumoor_buffer_create(detail::bytes_of<T>(count), &handle));
		handle_.reset(handle);
	}

	/* Take over a reference. */
	static buffer adopt(cumoor_buffer *handle) noexcept
	{
		buffer owner;

		owner.handle_.reset(handle);
		return owner;
	}

	/* The file must stay open until the buffer is first written. The offset is in bytes. */
	static buffer from_file(int fd, uint64_t offset, size_t count)
	{
		cumoor_buffer *handle;

		check(cumoor_buffer_from_file(fd, offset, detail::bytes_of<T>(count), &handle));
		return adopt(handle);
	}

	cumoor_buffer *get() const noexcept { return handle_.get(); }

	size_t size() const
	{
		struct cumoor_buffer_info info = {};

		info.struct_size = sizeof(info);
		if (handle_)
			check(cumoor_buffer_info(get(), &info));
		return info.size / sizeof(T);
	}

	void prefetch(device dev) const { check(cumoor_prefetch(dev.get(), get())); }

	/* The modes of cumoor.h, for acquire() and for tasks. */
	access<const T> read() const noexcept { return { { get(), CUMOOR_READ, nullptr } }; }
	access<T> write() noexcept { return { { get(), CUMOOR_WRITE, nullptr } }; }
	access<T> read_write() noexcept { return { { get(), CUMOOR_READ_WRITE, nullptr } }; }
	access<T> overwrite() noexcept { return { { get(), CUMOOR_OVERWRITE, nullptr } }; }

private:
	struct dropper {
		void operator()(cumoor_buffer *handle) const { cumoor_buffer_unref(handle); }
	};

	std::unique_ptr<cumoor_buffer, dropper> handle_;
};

/* Buffers that are acquired until the end of the scope. It unpacks into a pointer for each. */
template <class... T>
class [[nodiscard]] acquired
{
public:
	acquired(device dev, cumoor_stream s, access<T>... accesses)
	    : dev_(dev), stream_(s), accesses_{ { accesses.raw... } }
	{
		check(cumoor_acquire(dev.get(), accesses_.data(), accesses_.size(), s));
		for (const cumoor_access &each : accesses_)
			cumoor_buffer_ref(each.buffer);
	}

	acquired(const acquired &) = delete;
	acquired &operator=(const acquired &) = delete;

	~acquired()
	{
		cumoor_release(dev_.get(), accesses_.data(), accesses_.size(), stream_);
		for (const cumoor_access &each : accesses_)
			cumoor_buffer_unref(each.buffer);
	}

	template <size_t I>
	std::tuple_element_t<I, std::tuple<T *...>> get() const noexcept
	{
		return static_cast<std::tuple_element_t<I, std::tuple<T *...>>>(accesses_[I].ptr);
	}

private:
	device dev_;
	cumoor_stream stream_;
	std::array<cumoor_access, sizeof...(T)> accesses_;
};

/* auto [to, from] = acquire(dev, s, b.overwrite(), a.read()); */
template <class... T>
acquired<T...> acquire(device dev, cumoor_stream s, access<T>... accesses)
{
	return { dev, s, accesses... };
}

template <class... T>
acquired<T...> acquire(device dev, access<T>... accesses)
{
	return { dev, nullptr, accesses... };
}

} // namespace cumoor

template <class... T>
struct std::tuple_size<cumoor::acquired<T...>> : std::tuple_size<std::tuple<T *...>> {
};

template <size_t I, class... T>
struct std::tuple_element<I, cumoor::acquired<T...>> : std::tuple_element<I, std::tuple<T *...>> {
};

#endif
