/* SPDX-License-Identifier: MIT */
/* Messages and descriptors between two processes of one user, over an abstract Unix socket. */
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace cumoor
{

/* It closes what it holds. */
struct Descriptors : std::vector<int> {
	Descriptors() = default;
	Descriptors(const Descriptors &) = delete;
	Descriptors &operator=(const Descriptors &) = delete;
	~Descriptors();
};

/* Failures throw. */
class Connection
{
public:
	/* Call @serve for each connection to @address, on a thread that never ends. */
	static void listen(uint64_t address, void (*serve)(Connection &));

	/* Connect. */
	explicit Connection(uint64_t address);

	/* A negative @fd sends none. */
	void send(const void *data, size_t size, int fd = -1);

	/* With @fds, the message must bring a descriptor, which is added to them. */
	void receive(void *data, size_t size, Descriptors *fds = nullptr);

private:
	Connection() = default;
	static void accept_all(int listener, void (*serve)(Connection &));
	void check_peer();

	Descriptors socket;
};

} // namespace cumoor
