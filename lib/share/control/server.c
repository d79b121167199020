// SPDX-License-Identifier: MIT
#include "share/control/server.h"

#include <poll.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "memory/memory.h"
#include "share/control/message.h"
#include "share/idle.h"
#include "share/suspension/serve.h"
#include "share/suspension/stop.h"
#include "suspend/recall.h"
#include "sys/module.h"
#include "sys/process.h"
#include "sys/text.h"

#define TICK_MS 100

/* Clients that have yet to speak. Each waits for nothing, and a new one displaces an old one. */
#define MAX_CLIENTS 32

enum {
	FIRST_CLIENT = MAX_DEVICES, /* before it, a listener for each logical device */
	SOCKETS = FIRST_CLIENT + MAX_CLIENTS,
};

_Atomic uint64_t control_instance;
struct mutex control_serving;

static bool exiting; /* under control_serving */

/* Held to open or close a socket, and across a fork, so that a child can close every one. */
static pthread_mutex_t sockets_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int sockets[SOCKETS];

static void socket_replace(int slot, int fd)
{
	int old = atomic_exchange(&sockets[slot], fd);

	if (old >= 0)
		close(old);
}

static void sockets_hold(void)
{
	pthread_mutex_lock(&sockets_lock);
}

static void sockets_release(void)
{
	pthread_mutex_unlock(&sockets_lock);
}

/* Or clients would wait on the child, which has no thread to answer them. */
static void close_in_child(void)
{
	for (int slot = 0; slot < SOCKETS; slot++)
		socket_replace(slot, -1);
	sockets_release();
}

static bool lock_unless_exiting(void)
{
	mutex_lock(&control_serving);
	if (!exiting)
		return true;
	mutex_unlock(&control_serving);
	return false;
}

/* Exit handlers may use the device, and nobody could resume the process after this. */
static void stop_serving(void)
{
	mutex_lock(&control_serving);
	while (suspension_pauses()) {
		mutex_unlock(&control_serving);
		sleep_ns(TICK_MS * NS_PER_MS);
		mutex_lock(&control_serving);
	}
	exiting = true;
	mutex_unlock(&control_serving);
}

/* Its arguments, with blanks between. */
static void read_command(char *text, size_t size)
{
	FILE *file = fopen("/proc/self/cmdline", "re");
	size_t length = file ? fread(text, 1, size - 1, file) : 0;

	for (size_t i = 0; i + 1 < length; i++)
		if (!text[i])
			text[i] = ' ';
	if (file)
		fclose(file);
}

static int carry_out(const struct control_request *request, int ordinal,
		     struct control_answer *answer)
{
	if (request->family && request->family != chain_family())
		return 0;
	switch (request->kind) {
	case CONTROL_OFFER:
		answer->bytes = idle_offer(ordinal, &answer->held_bytes);
		read_command(answer->text, sizeof(answer->text));
		return 0;
	case CONTROL_YIELD:
		answer->bytes = idle_yield(ordinal);
		return 0;
	case CONTROL_YIELD_PINNED:
		answer->bytes = idle_yield_pinned();
		return 0;
	case CONTROL_TRIM:
		answer->bytes = idle_trim();
		return 0;
	case CONTROL_CHECK ... CONTROL_RESUME:
		return suspension_serve(request->kind, answer);
	default:
		return fail(-ENOTSUP, "its cumoor, version %s, does not know that request",
			    cumoor_version());
	}
}

/* Two answers always fit the socket's buffer, so a client that does not read holds up nobody. */
static bool send_answer(int client, struct control_answer *answer, int err)
{
	answer->err = err;
	if (err && err != -EINPROGRESS)
		text_escape(answer->text, sizeof(answer->text), cumoor_error());
	return send(client, answer, sizeof(*answer), MSG_NOSIGNAL) == sizeof(*answer);
}

static void serve_client(int client, int ordinal)
{
	struct control_answer answer = { 0 };
	struct control_request request;
	int err;

	if (recv(client, &request, sizeof(request), MSG_TRUNC) != sizeof(request) ||
	    !lock_unless_exiting())
		return;
	err = send_answer(client, &answer, -EINPROGRESS) ? carry_out(&request, ordinal, &answer)
							 : -EPIPE;
	mutex_unlock(&control_serving);
	send_answer(client, &answer, err);
}

/* Strangers get no slot, so they cannot displace anybody. False if none could be accepted. */
static bool admit(int listener, int slot)
{
	struct ucred peer;
	int client;

	sockets_hold();
	client = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (client >= 0 && control_peer(client, &peer) && control_allows(peer.uid, geteuid()))
		socket_replace(slot, client);
	else if (client >= 0)
		close(client);
	sockets_release();
	return client >= 0;
}

/* One that is free or, failing that, each in turn. */
static int slot_for_client(void)
{
	static unsigned int turn;

	for (int slot = FIRST_CLIENT; slot < SOCKETS; slot++)
		if (sockets[slot] < 0)
			return slot;
	return FIRST_CLIENT + (int)(turn++ % MAX_CLIENTS);
}

static void attend(int slot, short events)
{
	static int ordinals[SOCKETS]; /* of the card that a client has called about */

	if (events & POLLNVAL) {
		sockets[slot] = -1; /* the program has closed it */
	} else if (slot >= FIRST_CLIENT) {
		serve_client(sockets[slot], ordinals[slot]);
		sockets_hold();
		socket_replace(slot, -1);
		sockets_release();
	} else {
		int place = slot_for_client(), before = sockets[place];

		if (!admit(sockets[slot], place))
			sleep_ns(TICK_MS * NS_PER_MS); /* it may have no descriptor to spare */
		else if (sockets[place] != before)
			ordinals[place] = device_if_known(slot)->info.ordinal;
	}
}

/* @cards has a bit for each of the module's numbers. */
static void serve_signals(uint64_t cards)
{
	if (!cards || !lock_unless_exiting())
		return;
	for (int i = 0; i < MAX_DEVICES; i++) {
		const struct cumoor_device *dev = device_if_known(i);
		const struct memory *memory = dev ? memory_if_known(dev) : NULL;
		int card = memory ? memory->holding.card : 0;

		if (card && cards >> (card - 1) & 1)
			idle_yield(dev->info.ordinal);
	}
	mutex_unlock(&control_serving);
}

/* A process that is held may be waiting for another of its job, which needs the room. */
static void do_what_is_due(void)
{
	if (!lock_unless_exiting())
		return;
	suspension_tick();
	if (!suspension_pauses())
		recall_if_due();
	mutex_unlock(&control_serving);
}

/* A listener that is added meanwhile is heard from the next tick on. */
static void *serve_for_good(void *unused)
{
	struct pollfd polled[1 + SOCKETS] = { { module_signal_fd(), POLLIN, 0 } };
	uint64_t signals = module_take_signals();

	for (;;) {
		int slots[1 + SOCKETS], count = 1;

		/* Clients first, so that none is displaced between the poll and its turn. */
		for (int slot = SOCKETS; slot--;) {
			if (sockets[slot] < 0)
				continue;
			polled[count] = (struct pollfd){ sockets[slot], POLLIN, 0 };
			slots[count++] = slot;
		}
		if (poll(polled, count, signals ? 0 : TICK_MS) < 0)
			sleep_ns(TICK_MS * NS_PER_MS);
		idle_watch();
		for (int i = 1; i < count; i++)
			if (polled[i].revents)
				attend(slots[i], polled[i].revents);
		serve_signals(signals);
		do_what_is_due();
		/* Taking the next ones answers those. */
		if (polled[0].revents & ~POLLIN)
			polled[0].fd = -1;
		if (signals || polled[0].revents & POLLIN)
			signals = module_take_signals();
	}
	return NULL;
}

static int listener_open(const struct cumoor_device *dev, uint64_t instance)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address;
	char name[sizeof(address.sun_path) - 1];

	snprintf(name, sizeof(name), CONTROL_PREFIX "%d-%016" PRIx64 "-%.39s", getpid(), instance,
		 dev->info.uuid);
	if (fd < 0 || (!bind(fd, (struct sockaddr *)&address, control_address(name, &address)) &&
		       !listen(fd, SOMAXCONN)))
		return fd;
	close(fd);
	return -1;
}

/* The names are random, so that nobody can take one first. */
static void prepare(void)
{
	uint64_t instance;

	for (int slot = 0; slot < SOCKETS; slot++)
		sockets[slot] = -1;
	if (getrandom(&instance, sizeof(instance), 0) != sizeof(instance) ||
	    pthread_atfork(sockets_hold, sockets_release, close_in_child))
		return;
	process_at_exit(EXIT_CONTROL, stop_serving);
	control_instance = instance | 1;
	stops_watch();
}

void control_listen(struct cumoor_device *dev)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static bool started; /* under sockets_lock */
	struct cumoor_device *first;
	pthread_t thread;

	pthread_once(&once, prepare);
	if (!control_instance || device_on_card(dev->info.ordinal, &first))
		return;
	sockets_hold();
	if (sockets[first->index] < 0)
		socket_replace(first->index, listener_open(first, control_instance));
	if (!started && !thread_start(&thread, "cumoor-control", NULL, serve_for_good, NULL))
		started = !pthread_detach(thread);
	if (!started)
		socket_replace(first->index, -1);
	sockets_release();
}
