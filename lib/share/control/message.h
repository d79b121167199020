/* SPDX-License-Identifier: MIT */
/*
 * The control channel: how a live process is asked for something.
 *
 * A process listens on one abstract Unix socket for each card that it uses, so nothing is left
 * behind, and /proc/net/unix lists who is on a card. A connection carries one request. The server
 * says at once that it has begun, and answers when it has done, however long that takes. It does
 * not begin for a client that has gone.
 */
#ifndef CUMOOR_SHARE_CONTROL_MESSAGE_H
#define CUMOOR_SHARE_CONTROL_MESSAGE_H

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "sys/error.h"

/* The number is the protocol's version. The pid, a random number and the card's UUID follow. */
#define CONTROL_PREFIX "cumoor-control1-"

enum control_kind {
	CONTROL_OFFER, /* how much of the card it holds, and how much of that it might give */
	CONTROL_YIELD, /* the card is full: give back what can be spared */
	CONTROL_TRIM,  /* give back all that is idle, on every card */
	CONTROL_YIELD_PINNED, /* the pinned limit that they share is reached */
	CONTROL_CHECK,	      /* whether it could be suspended, and how much its pools hold */
	CONTROL_HOLD,	      /* close the gate for a while; -EAGAIN until its work has finished */
	CONTROL_STEP,	      /* the same, but each thread at the gate first makes its one call */
	CONTROL_RELEASE,      /* end the hold */
	CONTROL_SUSPEND,      /* -EAGAIN until the library's own transfers have ended */
	CONTROL_RESUME,	      /* and be held */
	CONTROL_KINDS
};

struct control_request {
	uint64_t kind;
	uint64_t family; /* if not 0, only a process of this chain_family() is to give */
};

struct control_answer {
	int64_t err; /* -EINPROGRESS says that it has begun */
	uint64_t bytes, held_bytes;
	uint64_t was_suspended; /* before this request */
	char text[1024];	/* why it failed; or with an offer, its command */
};

/* @name is shorter than sun_path. Returns the length of the address. */
static inline socklen_t control_address(const char *name, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return stpcpy(address->sun_path + 1, name) - (char *)address;
}

/* Who is at the other end; a pid of 0 is outside our namespace. */
static inline bool control_peer(int socket, struct ucred *peer)
{
	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){ sizeof(*peer) });
}

static inline bool control_allows(uid_t client, uid_t server)
{
	return client == server || !client;
}

#endif
