// SPDX-License-Identifier: MIT
/*
 * This process's own control channel. Each digit of the input is a request of that kind, and what
 * follows the digits is sent as it is. That is also taken for an answer.
 */

#include <ctype.h>
#include <poll.h>
#include <unistd.h>

#include "fuzz/target.h"
#include "share/control/client.h"
#include "share/control/server.h"
#include "sys/text.h"

#define MOST_REQUESTS 12
#define WORD "still here"

static struct cumoor_device *dev;
static char *block;
static char name[sizeof(((struct control_socket *)0)->name)];
static atomic_int closed;

static int close_gate(uint64_t patience_ns, const char **why)
{
	REQUIRE(!closed++);
	return 0;
}

static void open_gate(void)
{
	REQUIRE(!--closed);
}

static int hold_gate(uint64_t patience_ns, bool step, const char **why)
{
	return 0;
}

static void release_gate(void)
{
}

static bool note_if_own(const struct control_socket *socket, void *data)
{
	if (socket->instance == control_instance)
		memcpy(name, socket->name, sizeof(name));
	return *name;
}

static void start(void)
{
	static const struct cumoor_gate gate = { sizeof(gate), close_gate, open_gate, hold_gate,
						 release_gate };

	REQUIRE(!setenv("CUMOOR_PLATFORM", "host", 1));
	REQUIRE(!cumoor_configure("CUMOOR_DEVICE_LIMIT", "16M"));
	REQUIRE(!cumoor_gate_set(&gate) && !cumoor_device_get(0, &dev));
	REQUIRE(!cumoor_alloc(dev, sizeof(WORD), NULL, (void **)&block));
	memcpy(block, WORD, sizeof(WORD));
	REQUIRE(!control_walk(0, note_if_own, NULL) && *name);
}

static int receive(int fd, struct control_answer *answer)
{
	while (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, -1) < 0)
		REQUIRE(errno == EINTR);
	return control_receive(fd, answer);
}

/* A request is begun and then answered. Anything else is hung up on. */
static int ask(const void *bytes, size_t size)
{
	struct control_answer answer;
	int fd = control_connect(name, &(struct ucred){ 0 }), err;

	REQUIRE(fd >= 0 && send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
	err = receive(fd, &answer);
	REQUIRE(!err == (size == sizeof(struct control_request)));
	if (!err) {
		REQUIRE(answer.err == -EINPROGRESS && !receive(fd, &answer));
		err = (int)answer.err;
		REQUIRE(!err || printable_length(answer.text));
	}
	close(fd);
	return err;
}

static int ask_for(uint64_t kind)
{
	return ask(&(struct control_request){ .kind = kind }, sizeof(struct control_request));
}

static void try_answer(const uint8_t *data, size_t size)
{
	struct control_answer sent, answer;
	int pair[2];

	memset(&sent, 'x', sizeof(sent));
	memcpy(&sent, data, min_u64(size, sizeof(sent)));
	REQUIRE(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
	REQUIRE(send(pair[0], &sent, sizeof(sent), 0) == sizeof(sent));
	if (!control_receive(pair[1], &answer))
		REQUIRE(answer.err <= 0 && memchr(answer.text, '\0', sizeof(answer.text)));
	close(pair[0]);
	close(pair[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t at = 0;

	if (!dev)
		start();
	for (; at < min_u64(size, MOST_REQUESTS) && isdigit(data[at]); at++)
		ask_for(data[at] - '0');
	ask(data + at, size - at);
	try_answer(data + at, size - at);
	REQUIRE(!ask_for(CONTROL_RESUME) && !ask_for(CONTROL_RELEASE));
	REQUIRE(!closed && !memcmp(block, WORD, sizeof(WORD)));
	return 0;
}
