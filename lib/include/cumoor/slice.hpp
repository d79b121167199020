/* SPDX-License-Identifier: MIT */
/* What a save or a load moves: a box of a named array, and the memory that has its elements. */
#ifndef CUMOOR_SLICE_HPP
#define CUMOOR_SLICE_HPP

#include <complex>
#include <vector>

#include "buffer.hpp"

struct __half;
struct __nv_bfloat16;

namespace cumoor
{
namespace detail
{

template <class T>
constexpr const char *integer_dtype()
{
	static_assert(std::is_integral_v<T> && sizeof(T) <= 8,
		      "safetensors has no name for this type: specialise cumoor::dtype");
	constexpr const char *names[][2] = {
		{ "U8", "I8" }, { "U16", "I16" }, { "U32", "I32" }, { "U64", "I64" }
	};

	return names[sizeof(T) == 8 ? 3 : sizeof(T) / 2][std::is_signed_v<T>];
}

} // namespace detail

/* The name of T in safetensors. */
// clang-format off
template <class T> inline constexpr const char *dtype = detail::integer_dtype<T>();
template <> inline constexpr const char *dtype<bool> = "BOOL";
template <> inline constexpr const char *dtype<__half> = "F16";
template <> inline constexpr const char *dtype<__nv_bfloat16> = "BF16";
template <> inline constexpr const char *dtype<float> = "F32";
template <> inline constexpr const char *dtype<double> = "F64";
template <> inline constexpr const char *dtype<std::complex<float>> = "C64";
template <> inline constexpr const char *dtype<std::complex<double>> = "C128";
// clang-format on

/* A number for each dimension. Neighbours in memory differ in the last. */
struct extents : std::vector<uint64_t> {
	extents(std::vector<uint64_t> numbers) : vector(std::move(numbers)) {}

	/* Braces would refuse to turn an int into a vector's uint64_t. */
	template <class... N, class = std::enable_if_t<(std::is_integral_v<N> && ...)>>
	extents(N... numbers) : vector{ static_cast<uint64_t>(numbers)... }
	{
	}
};

/* It owns none of the memory. Until box() says otherwise it is the whole array, dense. */
class slice
{
public:
	/* An empty shape is a scalar. */
	template <class T>
	slice(std::string name, T *first, extents shape)
	    : name_(std::move(name)), dtype_(dtype<std::remove_const_t<T>>),
	      shape_(std::move(shape)), element_bytes_(sizeof(T)), constant_(std::is_const_v<T>),
	      ptr_(const_cast<std::remove_const_t<T> *>(first))
	{
	}

	/* With a range or a buffer, a box that reaches past its end is refused. */
	template <class Range, class = detail::element_of<Range>,
		  class = std::enable_if_t<!std::is_array_v<Range>>>
	slice(std::string name, Range &range, extents shape)
	    : slice(std::move(name), std::data(range), std::move(shape))
	{
		room_ = std::size(range);
	}

	template <class T>
	slice(std::string name, const buffer<T> &memory, extents shape)
	    : slice(std::move(name), static_cast<T *>(nullptr), std::move(shape))
	{
		buffer_ = memory.get();
		room_ = memory.size();
	}

	/* The memory has only @count elements from @start on. */
	slice &box(extents start, extents count)
	{
		start_ = fitted(std::move(start), "start");
		count_ = fitted(std::move(count), "count");
		return *this;
	}

	/* The memory has the box's first element at index @first, and the others @strides apart. */
	slice &layout(size_t first, extents strides)
	{
		strides_ = fitted(std::move(strides), "strides");
		first_ = first;
		return *this;
	}

	/* For cumoor.h. It points into this object. */
	cumoor_slice get() const
	{
		cumoor_slice raw = {};

		check_room();
		raw.name = name_.c_str();
		raw.dtype = dtype_;
		raw.shape = shape_.data();
		raw.dims = shape_.size();
		raw.start = start_.empty() ? nullptr : start_.data();
		raw.count = count_.empty() ? nullptr : count_.data();
		raw.strides = strides_.empty() ? nullptr : strides_.data();
		raw.ptr = ptr_ ? static_cast<char *>(ptr_) + first_ * element_bytes_ : nullptr;
		raw.buffer = buffer_;
		raw.offset = buffer_ ? first_ * element_bytes_ : 0;
		return raw;
	}

private:
	friend class model;

	[[noreturn]] void refuse(const std::string &why) const
	{
		throw error(EINVAL, "tensor \"" + name_ + "\": " + why);
	}

	extents fitted(extents list, const std::string &what) const
	{
		if (list.size() != shape_.size())
			refuse("its shape has " + std::to_string(shape_.size()) +
			       " dimensions, but its " + what + " has " +
			       std::to_string(list.size()));
		return list;
	}

	void check_room() const
	{
		const extents &count = count_.empty() ? shape_ : count_;
		uint64_t last = first_, dense = 1, step;
		bool overflows = false;

		if (std::find(count.begin(), count.end(), 0) != count.end())
			return;
		for (size_t i = count.size(); i--; dense *= count[i]) {
			step = strides_.empty() ? dense : strides_[i];
			overflows |= step && count[i] - 1 > (UINT64_MAX - last) / step;
			last += (count[i] - 1) * step;
		}
		if (overflows)
			refuse("it reaches past any memory");
		if (last >= room_)
			refuse("it reaches to index " + std::to_string(last) +
			       ", but its memory has " + std::to_string(room_) + " elements");
	}

	std::string name_;
	const char *dtype_;
	extents shape_, start_, count_, strides_;
	size_t element_bytes_, first_ = 0, room_ = SIZE_MAX;
	bool constant_;
	void *ptr_;
	cumoor_buffer *buffer_ = nullptr;
};

} // namespace cumoor

#endif
