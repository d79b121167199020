// SPDX-License-Identifier: MIT
/*
 * Thrust and CUB, with all their memory from the pool.
 *
 *	nvcc -std=c++17 thrust.cu $(pkg-config --cflags --libs cumoor)
 */

#include <cub/device/device_reduce.cuh>
#include <cumoor.hpp>
#include <cumoor/thrust.hpp>
#include <iostream>
#include <thrust/sequence.h>
#include <thrust/sort.h>

int main()
try {
	constexpr int count = 1 << 20;
	cumoor::device dev = cumoor::current_device();
	cumoor::stream s(dev);
	cumoor::device_vector<int> numbers(count);
	cumoor::device_array<long long> sum(dev, 1, s);
	long long total;

	thrust::sequence(cumoor::par(s), numbers.begin(), numbers.end(), count, -1);
	thrust::sort(cumoor::par(s), numbers.begin(), numbers.end());
	cumoor::with_scratch(dev, s, [&](void *scratch, size_t &bytes) {
		return cub::DeviceReduce::Sum(scratch, bytes, numbers.begin(), sum.data(), count,
					      s);
	});
	cumoor::copy(dev, &total, sum.data(), 1, s);

	std::cout << numbers.front() << " to " << numbers.back() << " add up to " << total
		  << ", with " << dev.stats().allocations << " blocks from the pool\n";
} catch (const std::exception &e) {
	std::cerr << e.what() << '\n';
	return 1;
}
