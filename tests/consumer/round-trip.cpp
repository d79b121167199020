// SPDX-License-Identifier: MIT
/* Print a word that has been to the device and back. */

#include <cumoor.hpp>

int main()
try {
	std::string there = "moored", back(there.size(), ' ');
	cumoor::device dev(0);
	cumoor::device_array<char> block(dev, there.size());

	cumoor::copy(dev, block, there);
	cumoor::copy(dev, back, block);
	std::puts(back.c_str());
} catch (const std::exception &e) {
	std::fprintf(stderr, "%s\n", e.what());
	return 1;
}
