/* SPDX-License-Identifier: MIT */
/* Blocks as arrays, whose elements are not initialised; and copies, reads and writes of arrays. */
#ifndef CUMOOR_ARRAY_HPP
#define CUMOOR_ARRAY_HPP

#include <algorithm>
#include <iterator>

#include "resource.hpp"

namespace cumoor
{
namespace detail
{

/* Not std::is_trivially_copyable, which some of CUDA's own number types are not. */
template <class T>
inline constexpr bool is_plain = std::is_trivially_destructible_v<T> && !std::is_polymorphic_v<T>;

template <class Range>
using element_of = std::remove_pointer_t<decltype(std::data(std::declval<Range &>()))>;

template <class T, class Resource>
class array
{
	static_assert(is_plain<T>, "elements are copied as bytes, and never destroyed");

public:
	using value_type = T;

	array() = default;
	array(array &&other) noexcept { swap(other); }
	~array() { Resource(dev_).deallocate(stream_, data_, size_ * sizeof(T), alignof(T)); }

	array &operator=(array &&other) noexcept
	{
		array(std::move(other)).swap(*this);
		return *this;
	}

	T *data() noexcept { return data_; }
	const T *data() const noexcept { return data_; }
	size_t size() const noexcept { return size_; }
	bool empty() const noexcept { return !size_; }

protected:
	array(device dev, size_t count, cumoor_stream s) : dev_(dev), stream_(s), size_(count)
	{
		data_ = static_cast<T *>(Resource(dev).allocate(s, bytes_of<T>(count), alignof(T)));
	}

	device dev_ = host;

private:
	void swap(array &other) noexcept
	{
		std::swap(dev_, other.dev_);
		std::swap(stream_, other.stream_);
		std::swap(data_, other.data_);
		std::swap(size_, other.size_);
	}

	cumoor_stream stream_ = nullptr;
	T *data_ = nullptr;
	size_t size_ = 0;
};

} // namespace detail

/* Device memory for work on @s. It is freed after the work on @s, which must outlive it. */
template <class T>
class device_array : public detail::array<T, device_resource>
{
public:
	device_array() = default;
	device_array(device dev, size_t count, cumoor_stream s = nullptr)
	    : detail::array<T, device_resource>(dev, count, s)
	{
	}

	/* After queuing work on another stream: have the free wait for that too. */
	void use(cumoor_stream s)
	{
		if (!this->empty())
			check(cumoor_use(this->dev_.get(), this->data(), s));
	}
};

/* Pinned memory near @dev. It is reused only after the work on all of that device's streams. */
template <class T>
class pinned_array : public detail::array<T, pinned_resource>
{
public:
	pinned_array() = default;
	pinned_array(device dev, size_t count)
	    : detail::array<T, pinned_resource>(dev, count, CUMOOR_STREAM_ALL)
	{
	}

	T &operator[](size_t i) noexcept { return this->data()[i]; }
	const T &operator[](size_t i) const noexcept { return this->data()[i]; }
	T *begin() noexcept { return this->data(); }
	const T *begin() const noexcept { return this->data(); }
	T *end() noexcept { return begin() + this->size(); }
	const T *end() const noexcept { return begin() + this->size(); }
};

/* As cumoor_copy(): between device and pinned memory it is only queued. */
template <class T>
void copy(device dev, T *dst, const T *src, size_t count, cumoor_stream s = nullptr)
{
	static_assert(detail::is_plain<T>, "elements are copied as bytes");
	check(cumoor_copy(dev.get(), dst, src, detail::bytes_of<T>(count), s));
}

/* A range is anything with data() and size(), such as these arrays, a vector or a span. */
template <class Dst, class Src, class = detail::element_of<Dst>, class = detail::element_of<Src>>
void copy(device dev, Dst &&dst, const Src &src, cumoor_stream s = nullptr)
{
	if (std::size(dst) != std::size(src))
		throw error(EINVAL, "cannot copy " + std::to_string(std::size(src)) +
					    " elements to an array of " +
					    std::to_string(std::size(dst)));
	cumoor::copy(dev, std::data(dst), std::data(src), std::size(dst), s);
}

/* As cumoor_read() and cumoor_write(), of a whole range. The offset is in bytes. */
template <class Range, class T = detail::element_of<Range>>
void read(device dev, Range &&dst, int fd, uint64_t offset, cumoor_stream s = nullptr)
{
	static_assert(detail::is_plain<T>, "elements are read as bytes");
	check(cumoor_read(dev.get(), std::data(dst), std::size(dst) * sizeof(T), fd, offset, s));
}

template <class Range, class T = detail::element_of<const Range>>
void write(device dev, const Range &src, int fd, uint64_t offset, cumoor_stream s = nullptr)
{
	static_assert(detail::is_plain<T>, "elements are written as bytes");
	check(cumoor_write(dev.get(), std::data(src), std::size(src) * sizeof(T), fd, offset, s));
}

/*
 * Run one of CUB's device algorithms, which queues its work on @s. It is called twice, as
 * @algorithm(void *scratch, size_t &bytes): for the size, and then with that much from the pool.
 */
template <class Algorithm>
void with_scratch(device dev, cumoor_stream s, Algorithm &&algorithm)
{
	size_t bytes = 0;
	int status = algorithm(static_cast<void *>(nullptr), bytes);

	if (!status) {
		/* CUB would take a null pointer as the same question again. */
		device_array<char> scratch(dev, std::max<size_t>(bytes, 1), s);

		status = algorithm(static_cast<void *>(scratch.data()), bytes);
	}
	if (status)
		throw error(EIO, "the algorithm returned CUDA error " + std::to_string(status));
}

} // namespace cumoor

#endif
