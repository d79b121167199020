/* SPDX-License-Identifier: MIT */
/* The exceptions. Their what() is the sentence from cumoor_error(), and code() has the errno. */
#ifndef CUMOOR_ERROR_HPP
#define CUMOOR_ERROR_HPP

#include <cerrno>
#include <cstdint>
#include <new>
#include <stdexcept>
#include <string>
#include <system_error>

#include "../cumoor.h"

namespace cumoor
{

class error : public std::system_error
{
public:
	error(int number, const std::string &text)
	    : std::system_error(number, std::generic_category()), text_(text)
	{
	}

	const char *what() const noexcept override { return text_.what(); }

private:
	std::runtime_error text_; /* unlike a string, it is copied without throwing */
};

/* Not also an error: with two bases, a handler for std::exception would miss it. */
class out_of_memory : public std::bad_alloc
{
public:
	// NOLINTNEXTLINE(bugprone-throw-keyword-missing): it is a member
	out_of_memory(int number, const std::string &text) : cause_(number, text) {}

	const char *what() const noexcept override { return cause_.what(); }
	const std::error_code &code() const noexcept { return cause_.code(); }

private:
	error cause_;
};

/* Throw if a call of cumoor.h has failed. */
inline void check(int result)
{
	if (result == -ENOMEM)
		throw out_of_memory(ENOMEM, cumoor_error());
	if (result < 0)
		throw error(-result, cumoor_error());
}

namespace detail
{

/* Here -EDQUOT is the job's budget, where elsewhere it may be a disk's quota. */
inline void check_allocation(int result)
{
	if (result == -EDQUOT)
		throw out_of_memory(EDQUOT, cumoor_error());
	check(result);
}

template <class T>
size_t bytes_of(size_t count)
{
	if (count > SIZE_MAX / sizeof(T))
		throw out_of_memory(ENOMEM, std::to_string(count) + " elements of " +
						    std::to_string(sizeof(T)) +
						    " bytes are more than any memory holds");
	return count * sizeof(T);
}

} // namespace detail
} // namespace cumoor

#endif
