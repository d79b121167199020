// SPDX-License-Identifier: MIT
#include "connection.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cinttypes>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

namespace cumoor
{

/* One client that stalls must not hold up the others for good. */
static constexpr timeval CLIENT_PATIENCE = { 30, 0 };
static constexpr std::chrono::milliseconds PAUSE_AFTER_REFUSAL(50);

struct Message {
	Message(const void *data, size_t size) : bytes{ const_cast<void *>(data), size }
	{
		header.msg_iov = &bytes;
		header.msg_iovlen = 1;
	}

	cmsghdr *with_descriptor()
	{
		header.msg_control = control;
		header.msg_controllen = CMSG_LEN(sizeof(int));
		return CMSG_FIRSTHDR(&header);
	}

	iovec bytes;
	msghdr header = {};
	alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
};

template <class Call> static auto retry(const char *what, Call call)
{
	auto result = TEMP_FAILURE_RETRY(call());

	TORCH_CHECK(result >= 0, "cumoor: ", what, ": ", std::strerror(errno));
	return result;
}

static int socket_at(uint64_t address, int (*join)(int, const sockaddr *, socklen_t),
		     const char *what, Descriptors &owner)
{
	sockaddr_un name = { AF_UNIX, {} };
	int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
			      "cumoor-tensors-%016" PRIx64, address);

	owner.push_back(retry("cannot make a socket to share tensors",
			      [] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }));
	retry(what, [&] {
		return join(owner.back(), reinterpret_cast<sockaddr *>(&name),
			    offsetof(sockaddr_un, sun_path) + 1 + length);
	});
	return owner.back();
}

Descriptors::~Descriptors()
{
	for (int fd : *this)
		close(fd);
}

Connection::Connection(uint64_t address)
{
	socket_at(
		address, connect,
		"the process that shared this tensor has ended, or is in another network namespace",
		socket);
	check_peer();
}

void Connection::check_peer()
{
	ucred peer;
	socklen_t size = sizeof(peer);

	retry("cannot tell who shares the tensor",
	      [&] { return getsockopt(socket[0], SOL_SOCKET, SO_PEERCRED, &peer, &size); });
	TORCH_CHECK(peer.uid == geteuid(), "cumoor shares tensors only among one user's processes");
}

void Connection::accept_all(int listener, void (*serve)(Connection &))
{
	pthread_setname_np(pthread_self(), "cumoor-share");
	for (;;) {
		Connection client;
		int fd = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);

		if (fd < 0) {
			std::this_thread::sleep_for(PAUSE_AFTER_REFUSAL);
			continue;
		}
		client.socket.push_back(fd);
		for (int option : { SO_RCVTIMEO, SO_SNDTIMEO })
			setsockopt(fd, SOL_SOCKET, option, &CLIENT_PATIENCE,
				   sizeof(CLIENT_PATIENCE));
		try {
			client.check_peer();
			serve(client);
		} catch (const std::exception &) {
			/* The client sees the connection end, and reports that. */
		}
	}
}

void Connection::listen(uint64_t address, void (*serve)(Connection &))
{
	static int listener = -1;
	sigset_t blocked, old;
	Descriptors owner;
	int fd = socket_at(address, bind, "cannot listen for those who share tensors", owner);

	retry("cannot listen for those who share tensors", [&] { return ::listen(fd, SOMAXCONN); });
	sigfillset(&blocked);
	pthread_sigmask(SIG_SETMASK, &blocked, &old);
	auto unblock = c10::make_scope_exit([&] { pthread_sigmask(SIG_SETMASK, &old, nullptr); });
	std::thread(accept_all, fd, serve).detach();
	owner.clear();

	/* A child that kept it would leave clients waiting once this process has ended. */
	listener = fd;
	pthread_atfork(nullptr, nullptr, [] { close(std::exchange(listener, -1)); });
}

void Connection::send(const void *data, size_t size, int fd)
{
	Message message(data, size);

	if (fd >= 0) {
		cmsghdr *control = message.with_descriptor();

		control->cmsg_len = CMSG_LEN(sizeof(fd));
		control->cmsg_level = SOL_SOCKET;
		control->cmsg_type = SCM_RIGHTS;
		std::memcpy(CMSG_DATA(control), &fd, sizeof(fd));
	}
	retry("cannot ask for a shared tensor",
	      [&] { return sendmsg(socket[0], &message.header, MSG_NOSIGNAL); });
}

void Connection::receive(void *data, size_t size, Descriptors *fds)
{
	Message message(data, size);
	cmsghdr *control = fds ? message.with_descriptor() : nullptr;
	size_t got = retry("cannot receive a shared tensor",
			   [&] { return recvmsg(socket[0], &message.header, MSG_CMSG_CLOEXEC); });

	if (control && control->cmsg_type == SCM_RIGHTS)
		std::memcpy(&fds->emplace_back(), CMSG_DATA(control), sizeof(int));
	TORCH_CHECK(got == size, "cumoor: the process that shared this tensor has hung up");
	TORCH_CHECK(!control || control->cmsg_type == SCM_RIGHTS,
		    "cumoor: a shared tensor needs a descriptor for each page: raise ulimit -n");
}

} // namespace cumoor
