// SPDX-License-Identifier: MIT
#include "share/control/client.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "sys/sysfile.h"

#define LISTENING " 00010000 0005 " /* the flags and the type, in /proc/net/unix */
#define BEGIN_WITHIN_NS (2 * NS_PER_S)
#define MEANWHILE_NS (250 * NS_PER_MS)
#define TURNS_TO_BEGIN 40 /* of those, since another long request may come first */

static bool socket_parse(char *line, struct control_socket *socket)
{
	char *name = strstr(line, " @" CONTROL_PREFIX), *end;

	if (!name || !strstr(line, LISTENING))
		return false;
	name += strlen(" @");
	snprintf(socket->name, sizeof(socket->name), "%.*s", (int)strcspn(name, "\n"), name);
	socket->pid = (int)strtol(socket->name + strlen(CONTROL_PREFIX), &end, 10);
	if (*end != '-')
		return false;
	socket->instance = strtoull(end + 1, &end, 16);
	socket->uuid = end + 1;
	return *end == '-';
}

int control_walk(int pid, bool (*fn)(const struct control_socket *socket, void *data), void *data)
{
	struct control_socket socket;
	char line[256] = "/proc/thread-self/net/unix";
	FILE *list;

	if (pid)
		snprintf(line, sizeof(line), "/proc/%d/net/unix", pid);
	list = fopen(line, "re");
	if (!list)
		return last_errno();
	while (fgets(line, sizeof(line), list))
		if (socket_parse(line, &socket) && fn(&socket, data))
			break;
	fclose(list);
	return 0;
}

int control_connect(const char *name, struct ucred *peer)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), err;
	struct sockaddr_un address;

	if (fd < 0)
		return last_errno();
	if (connect(fd, (struct sockaddr *)&address, control_address(name, &address)) ||
	    !control_peer(fd, peer))
		err = last_errno();
	else
		err = control_allows(geteuid(), peer->uid) ? 0 : -EPERM;
	if (err)
		close(fd);
	return err ? err : fd;
}

int control_send(int fd, const struct control_request *request)
{
	return send(fd, request, sizeof(*request), MSG_NOSIGNAL) < 0 ? last_errno() : 0;
}

int control_receive(int fd, struct control_answer *answer)
{
	ssize_t length = recv(fd, answer, sizeof(*answer), MSG_TRUNC);

	if (length < 0)
		return last_errno();
	if (length != sizeof(*answer) || answer->err > 0 || answer->err < INT16_MIN)
		return -ECONNRESET;
	answer->text[sizeof(answer->text) - 1] = '\0';
	return 0;
}

struct search {
	int pid, inner_pid;
	int fd; /* or why there is none */
};

/* Any process can claim a pid in a name, but the kernel says who listens. */
static bool connect_if_sought(const struct control_socket *socket, void *data)
{
	struct search *search = data;
	struct ucred peer = { .pid = search->pid };
	int fd;

	if (socket->pid != search->inner_pid)
		return false;
	fd = control_connect(socket->name, &peer);
	if (peer.pid == search->pid)
		search->fd = fd;
	else if (fd >= 0)
		close(fd);
	return search->fd >= 0;
}

/* The last of the numbers that it has, from our namespace inwards. */
static int inner_pid_of(int pid)
{
	struct sysfile numbers;
	const char *last;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	if (!sysfile_find(&numbers, path, '\n', "NSpid:"))
		return pid;
	last = strrchr(numbers.text, '\t');
	return (int)strtol(last ? last : numbers.text, NULL, 10);
}

static int fail_silent(int pid)
{
	return fail(-ETIMEDOUT, "process %d does not answer: it may be stopped", pid);
}

static int connect_to_process(int pid)
{
	struct search search = { pid, inner_pid_of(pid), -ENOENT };
	int err = pid > 0 ? control_walk(pid, connect_if_sought, &search) : -ENOENT;

	if (err == -ENOENT)
		return fail(-ESRCH, "there is no process %d", pid);
	switch (err ? err : search.fd) {
	case -ENOENT:
		return fail(-ENOENT,
			    "process %d holds no device memory through cumoor: start it with "
			    "`cumoor run`",
			    pid);
	case -EPERM:
		return fail(-EPERM,
			    "process %d is another user's: only that user and root may ask it",
			    pid);
	case -EAGAIN:
		return fail_silent(pid);
	case -ECONNREFUSED:
		return fail(-ENETUNREACH,
			    "process %d is in another network namespace: ask from there, as with "
			    "`nsenter -n -t %d`",
			    pid, pid);
	default:
		err = err ? err : search.fd;
		return err < 0 ? fail_errno(err, "cannot reach process %d", pid) : search.fd;
	}
}

static int await(int fd, uint64_t patience_ns, struct control_answer *answer)
{
	uint64_t start = now_ns(), waited;
	int err;

	while ((err = control_receive(fd, answer)) == -EAGAIN &&
	       (waited = now_ns() - start) < patience_ns) {
		struct timespec left = timespec_of(patience_ns - waited);

		ppoll(&(struct pollfd){ fd, POLLIN, 0 }, 1, &left, NULL);
	}
	return err;
}

/* Hang up, and say what came of it. */
static int conclude(int pid, int fd, int err, const struct control_answer *answer)
{
	close(fd);
	if (err == -EAGAIN)
		return fail_silent(pid);
	if (err)
		return fail(-ECONNRESET, "process %d ended, or hung up, before it answered", pid);
	return answer->err ? fail((int)answer->err, "process %d: %s", pid, answer->text) : 0;
}

int control_call(int pid, const struct control_request *request, uint64_t patience_ns,
		 struct control_answer *answer)
{
	int fd = connect_to_process(pid), err;

	if (fd < 0)
		return fd;
	err = control_send(fd, request) ?: await(fd, BEGIN_WITHIN_NS, answer);
	if (!err && answer->err == -EINPROGRESS)
		err = await(fd, patience_ns, answer);
	return conclude(pid, fd, err, answer);
}

static bool is_stopped(int pid)
{
	struct sysfile state;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	return sysfile_find(&state, path, '\n', "State:") && strstr(state.text, "stop");
}

int control_call_long(int pid, const struct control_request *request, void (*meanwhile)(void *data),
		      void *data, struct control_answer *answer)
{
	int fd = connect_to_process(pid), err, turns = 0;

	if (fd < 0)
		return fd;
	err = control_send(fd, request);
	if (err)
		return conclude(pid, fd, err, answer);
	while ((err = await(fd, MEANWHILE_NS, answer)) == -EAGAIN && ++turns < TURNS_TO_BEGIN &&
	       !is_stopped(pid))
		meanwhile(data);
	if (!err && answer->err == -EINPROGRESS)
		while ((err = await(fd, MEANWHILE_NS, answer)) == -EAGAIN)
			meanwhile(data);
	return conclude(pid, fd, err, answer);
}
