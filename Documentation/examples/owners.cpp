// SPDX-License-Identifier: MIT
/*
 * Owners in C++: values that go on from their checkpoint, and a graph whose tasks are lambdas.
 *
 *	c++ -std=c++17 owners.cpp $(pkg-config --cflags --libs cumoor)
 */

#include <cumoor.hpp>
#include <iostream>
#include <numeric>

constexpr size_t length = 1000;
constexpr const char *path = "values.safetensors";

/* Move each value one place down, and put the sum of the first and the last at the end. */
static cumoor::graph make_step(cumoor::device dev, cumoor::buffer<double> &values)
{
	cumoor::graph graph;
	auto shifted = graph.add_temporary<double>(length);

	/* On a device a task queues its work, such as a kernel, on the stream that it is given. */
	auto shift = [dev](cumoor_stream s, double *to, const double *from) {
		cumoor::copy(dev, to, from + 1, length - 1, s);
		cumoor::copy(dev, to + length - 1, from, 1, s);
	};
	auto add = [](cumoor_stream, double *to, const double *from) {
		std::copy(from, from + length, to);
		to[length - 1] += from[length - 2];
	};

	graph.add("shift", dev, shift, shifted.overwrite(), values.read());
	graph.add("add", cumoor::host, add, values.overwrite(), shifted.read());
	return graph;
}

int main()
try {
	cumoor::device dev(cumoor::rank_info().device);
	cumoor::buffer<double> values(length);
	int64_t step = 0;
	std::vector<cumoor::slice> state = { { "values", values, { length } },
					     { "step", &step, {} } };

	if (auto last = cumoor::model::open_if_exists(path)) {
		last->load(dev, state);
	} else {
		auto [first] = cumoor::acquire(cumoor::host, values.overwrite());

		std::iota(first, first + length, 1);
	}

	cumoor::graph graph = make_step(dev, values);

	for (int i = 0; i < 3; i++, step++)
		graph.run(dev);
	cumoor::save(dev, path, state);

	auto [result] = cumoor::acquire(cumoor::host, values.read());

	std::cout << "step " << step << ": the last value is " << result[length - 1] << '\n';
} catch (const std::exception &e) {
	std::cerr << e.what() << '\n';
	return 1;
}
