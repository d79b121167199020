/* SPDX-License-Identifier: MIT */
/* Loading and saving safetensors. The device may be cumoor::host if all the memory is the host's.
 */
#ifndef CUMOOR_CHECKPOINT_HPP
#define CUMOOR_CHECKPOINT_HPP

#include <cstdio>
#include <cstring>
#include <optional>

#include "slice.hpp"

namespace cumoor
{
namespace detail
{

inline std::vector<cumoor_slice> raw_slices(const std::vector<slice> &slices)
{
	std::vector<cumoor_slice> raw;

	raw.reserve(slices.size());
	for (const slice &each : slices)
		raw.push_back(each.get());
	return raw;
}

} // namespace detail

class model
{
public:
	explicit model(const std::string &path) { check(open(path)); }

	/* For a restart: nothing if there is no checkpoint yet. A damaged one still throws. */
	static std::optional<model> open_if_exists(const std::string &path)
	{
		model opened;
		int err = opened.open(path);

		if (err == -ENOENT)
			return std::nullopt;
		check(err);
		return opened;
	}

	cumoor_model *get() const noexcept { return handle_.get(); }

	/* The model owns its tensors. */
	std::vector<const cumoor_tensor *> tensors() const
	{
		std::vector<const cumoor_tensor *> all(handle_ ? cumoor_model_count(get()) : 0);

		for (size_t i = 0; i < all.size(); i++)
			all[i] = cumoor_model_tensor(get(), i);
		return all;
	}

	const cumoor_tensor &tensor(const std::string &name) const
	{
		const cumoor_tensor *found;

		check(cumoor_model_find(get(), name.c_str(), &found));
		return *found;
	}

	std::map<std::string, std::string> metadata() const
	{
		std::map<std::string, std::string> all;
		const char *key, *value;

		for (size_t i = 0; !cumoor_model_metadata(get(), i, &key, &value); i++)
			all[key] = value;
		return all;
	}

	/* A whole tensor, whose elements must be of type T, in a new array. */
	template <class T>
	device_array<T> load(device dev, const std::string &name, cumoor_stream s = nullptr) const
	{
		const cumoor_tensor &stored = tensor_of(name, dtype<T>);
		device_array<T> array(dev, stored.bytes / sizeof(T), s);
		std::vector<uint64_t> shape(stored.shape, stored.shape + stored.dims);

		load(dev, { slice(name, array, shape) }, s);
		return array;
	}

	/* The same in a buffer, which is filled when it is needed. The model must outlive it. */
	template <class T>
	buffer<T> as_buffer(const std::string &name) const
	{
		cumoor_buffer *handle;

		check(cumoor_buffer_from_tensor(&tensor_of(name, dtype<T>), &handle));
		return buffer<T>::adopt(handle);
	}

	/* Fill @slices in order on @s, however their arrays were sliced when they were saved. */
	void load(device dev, const std::vector<slice> &slices, cumoor_stream s = nullptr) const
	{
		std::vector<cumoor_slice> raw = detail::raw_slices(slices);

		for (const slice &each : slices)
			if (each.constant_)
				each.refuse("it cannot be loaded into const memory");
		check(cumoor_load_slices(dev.get(), get(), raw.data(), raw.size(), nullptr, nullptr,
					 s));
	}

private:
	struct closer {
		void operator()(cumoor_model *handle) const { cumoor_model_close(handle); }
	};

	model() = default;

	int open(const std::string &path)
	{
		cumoor_model *handle;
		int err = cumoor_model_open(path.c_str(), &handle);

		if (!err)
			handle_.reset(handle);
		return err;
	}

	const cumoor_tensor &tensor_of(const std::string &name, const char *type) const
	{
		const cumoor_tensor &stored = tensor(name);

		if (std::strcmp(stored.dtype, type) != 0)
			throw error(EINVAL, "tensor \"" + name + "\": it was saved as " +
						    stored.dtype + ", not as " + type);
		return stored;
	}

	std::unique_ptr<cumoor_model, closer> handle_;
};

/* With shard_bytes or ranks set, the path is a folder of shards and their index; else one file. */
struct save_options {
	std::map<std::string, std::string> metadata;
	uint64_t shard_bytes = 0;
	unsigned int rank = 0;
	unsigned int ranks = 0; /* if set, nothing takes effect until commit() */
	std::string stamp;	/* with ranks: what they all call this save, such as its step */
};

/* A save in the background. Destroying it, or assigning to it, waits for it. */
class [[nodiscard]] pending_save
{
public:
	pending_save() = default;
	explicit pending_save(cumoor_request *handle) noexcept : handle_(handle) {}

	cumoor_request *get() const noexcept { return handle_.get(); }
	bool done() const
	{
		return !handle_ || cumoor_request_poll(get(), nullptr) != -EINPROGRESS;
	}

	/* Return when the checkpoint is durable, or throw. With no save under way it does nothing.
	 */
	void wait() { check(handle_ ? cumoor_request_wait(handle_.release(), nullptr) : 0); }

	/* Keep the previous checkpoint. It throws EALREADY if that is too late. */
	void cancel() { check(handle_ ? cumoor_request_cancel(handle_.release()) : 0); }

private:
	/* It cannot throw, and a checkpoint must not go missing without a word. */
	struct waiter {
		void operator()(cumoor_request *handle) const
		{
			int err = cumoor_request_wait(handle, nullptr);

			if (err && err != -ECHILD && err != -ESHUTDOWN)
				std::fprintf(stderr, "cumoor: a background save failed: %s\n",
					     cumoor_error());
		}
	};

	std::unique_ptr<cumoor_request, waiter> handle_;
};

namespace detail
{

/* In the background if there is a @request to set. */
inline void save(device dev, const std::string &path, const std::vector<slice> &slices,
		 const save_options &options, cumoor_stream s, cumoor_request **request)
{
	std::vector<cumoor_slice> raw = raw_slices(slices);
	std::vector<const char *> metadata;
	cumoor_save_options raw_options = {};

	for (const auto &[key, value] : options.metadata)
		metadata.insert(metadata.end(), { key.c_str(), value.c_str() });
	metadata.push_back(nullptr);
	raw_options.struct_size = sizeof(raw_options);
	raw_options.metadata = options.metadata.empty() ? nullptr : metadata.data();
	raw_options.shard_bytes = options.shard_bytes;
	raw_options.rank = options.rank;
	raw_options.ranks = options.ranks;
	raw_options.stamp = options.stamp.empty() ? nullptr : options.stamp.c_str();
	check(request ? cumoor_save_slices_async(dev.get(), path.c_str(), raw.data(), raw.size(),
						 &raw_options, s, request)
		      : cumoor_save_slices(dev.get(), path.c_str(), raw.data(), raw.size(),
					   &raw_options, s));
}

} // namespace detail

/* Save @slices as they are after the work on @s, atomically and durably. */
inline void save(device dev, const std::string &path, const std::vector<slice> &slices,
		 const save_options &options = {}, cumoor_stream s = nullptr)
{
	detail::save(dev, path, slices, options, s, nullptr);
}

/* Later work on @s may change or free the memory. */
inline pending_save save_async(device dev, const std::string &path,
			       const std::vector<slice> &slices, const save_options &options = {},
			       cumoor_stream s = nullptr)
{
	cumoor_request *request = nullptr;

	detail::save(dev, path, slices, options, s, &request);
	return pending_save(request);
}

/* Once all @ranks have saved under @stamp, make their shards the folder's checkpoint. */
inline void commit(const std::string &folder, const std::string &stamp, unsigned int ranks)
{
	check(cumoor_save_commit(folder.c_str(), stamp.c_str(), ranks));
}

} // namespace cumoor

#endif
