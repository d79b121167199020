/* SPDX-License-Identifier: MIT */
/* Task graphs whose tasks are lambdas. */
#ifndef CUMOOR_GRAPH_HPP
#define CUMOOR_GRAPH_HPP

#include <exception>
#include <vector>

#include "buffer.hpp"

namespace cumoor
{

class graph
{
public:
	graph() : state_(std::make_unique<state>()) { check(cumoor_graph_create(&state_->handle)); }

	cumoor_graph *get() const noexcept { return state_ ? state_->handle : nullptr; }

	/* Each run frees its memory at its last use. */
	template <class T>
	buffer<T> add_temporary(size_t count)
	{
		cumoor_buffer *handle;

		check(cumoor_graph_add_temporary(get(), detail::bytes_of<T>(count), &handle));
		return buffer<T>::adopt(cumoor_buffer_ref(handle));
	}

	/*
	 * Add a task on @dev, or on cumoor::host, and return its number. The graph keeps @fn, and
	 * calls it with the stream and then a pointer for each access. To fail, it throws.
	 */
	template <class Fn, class... T>
	size_t add(const std::string &name, device dev, Fn fn, access<T>... accesses)
	{
		static_assert(std::is_void_v<std::invoke_result_t<Fn &, cumoor_stream, T *...>>,
			      "a task returns nothing: to fail, it throws");
		std::array<cumoor_access, sizeof...(T)> list = { { accesses.raw... } };
		auto task = std::make_unique<typed_task<Fn, T...>>(std::move(fn));
		cumoor_task raw = {};

		raw.struct_size = sizeof(raw);
		raw.name = name.c_str();
		raw.dev = dev.get();
		raw.accesses = list.data();
		raw.count = list.size();
		return add_task(raw, std::move(task));
	}

	void add_edge(size_t before, size_t after)
	{
		check(cumoor_graph_add_edge(get(), before, after));
	}

	/* If tasks throw, those that do not depend on them still run. The first is then rethrown.
	 */
	void run(device dev, cumoor_stream s = nullptr)
	{
		finish(cumoor_graph_run(get(), dev.get(), s));
	}

	void freeze() { finish(cumoor_graph_freeze(get())); }
	void thaw() { check(cumoor_graph_thaw(get())); }

private:
	struct state;

	struct any_task {
		state *owner = nullptr;

		virtual ~any_task() = default;
		virtual void call(const cumoor_access *accesses, cumoor_stream s) = 0;
	};

	template <class Fn, class... T>
	struct typed_task : any_task {
		Fn fn;

		explicit typed_task(Fn &&function) : fn(std::move(function)) {}

		void call(const cumoor_access *accesses, cumoor_stream s) override
		{
			unpack(accesses, s, std::index_sequence_for<T...>());
		}

		template <size_t... I>
		void unpack([[maybe_unused]] const cumoor_access *accesses, cumoor_stream s,
			    std::index_sequence<I...>)
		{
			fn(s, static_cast<T *>(accesses[I].ptr)...);
		}
	};

	/* Tasks point to it, so it stays in place when the graph is moved. */
	struct state {
		cumoor_graph *handle = nullptr;
		std::vector<std::unique_ptr<any_task>> tasks;
		std::exception_ptr thrown;

		~state() { cumoor_graph_destroy(handle); }
	};

	/* An exception must not unwind the library's frames, which hold locks and buffers. */
	static int call(const cumoor_access *accesses, cumoor_stream s, void *data) noexcept
	{
		any_task *task = static_cast<any_task *>(data);

		try {
			task->call(accesses, s);
			return 0;
		} catch (...) {
			if (!task->owner->thrown)
				task->owner->thrown = std::current_exception();
			return -ECANCELED;
		}
	}

	size_t add_task(cumoor_task raw, std::unique_ptr<any_task> task)
	{
		size_t id;

		if (!state_)
			throw error(EINVAL, "the graph has been moved from");
		task->owner = state_.get();
		raw.fn = call;
		raw.data = task.get();
		state_->tasks.push_back(std::move(task));
		try {
			check(cumoor_graph_add(get(), &raw, &id));
		} catch (...) {
			state_->tasks.pop_back();
			throw;
		}
		return id;
	}

	void finish(int result)
	{
		std::exception_ptr thrown = state_ ? std::exchange(state_->thrown, {}) : nullptr;

		if (thrown && result == -ECANCELED)
			std::rethrow_exception(thrown);
		check(result);
	}

	std::unique_ptr<state> state_;
};

} // namespace cumoor

#endif
