/* SPDX-License-Identifier: MIT */
/* Finding other processes' control sockets, and asking them. */
#ifndef CUMOOR_SHARE_CONTROL_CLIENT_H
#define CUMOOR_SHARE_CONTROL_CLIENT_H

#include "share/control/message.h"

struct control_socket {
	char name[96];
	int pid; /* in its own namespace */
	uint64_t instance;
	const char *uuid; /* in `name` */
};

/* Call @fn for each that listens in the network namespace of @pid, or ours for 0, until it says so.
 */
int control_walk(int pid, bool (*fn)(const struct control_socket *socket, void *data), void *data);

/* A connection, which never blocks; or -EPERM if this user may not ask that process. No message. */
int control_connect(const char *name, struct ucred *peer);

/* These set no message either. What is received is -EAGAIN if nothing has come yet. */
int control_send(int fd, const struct control_request *request);
int control_receive(int fd, struct control_answer *answer);

/* Ask the process @pid. Once it has begun, it has @patience_ns to answer. */
int control_call(int pid, const struct control_request *request, uint64_t patience_ns,
		 struct control_answer *answer);

/* The same with no limit, for a request that may be long. It calls @meanwhile every so often. */
int control_call_long(int pid, const struct control_request *request, void (*meanwhile)(void *data),
		      void *data, struct control_answer *answer);

#endif
