/* SPDX-License-Identifier: MIT */
/*
 * Classic IPC of pool blocks, between processes that both have the layer. A handle names a Unix
 * socket of its process, which sends whoever shows that handle a descriptor for each page.
 */
#ifndef CUMOOR_PRELOAD_POOL_IPC_H
#define CUMOOR_PRELOAD_POOL_IPC_H

#include <sys/socket.h>
#include <sys/un.h>

#include "preload/layer.h"

#define IPC_MAGIC "cumoor\1"

/* What fills a CUipcMemHandle. The same block on the same pages always gives the same bytes. */
struct ipc_handle {
	char magic[sizeof(IPC_MAGIC)];
	uint64_t server; /* random, and the name of its socket */
	uint64_t start, size;
	uint64_t id;
};

/* The first answer, unless the handle is stale. A message of one byte follows for each page. */
struct ipc_answer {
	uint64_t pages, page_size;
	uint64_t offset; /* of the handle's start in the first page */
};

/* Its length. It is abstract, so nothing is left behind. */
socklen_t ipc_address(uint64_t server, struct sockaddr_un *address);

/* Like the driver's handles, these serve only one user; and root. */
bool ipc_peer_is_trusted(int socket);

/* This process's, or 0 if it has made no handle. */
extern _Atomic uint64_t ipc_own_server;

CUresult ipc_get_handle(CUipcMemHandle *handle, CUdeviceptr ptr);
CUresult ipc_open(CUdeviceptr *ptr, const CUipcMemHandle *handle, unsigned int flags);
CUresult ipc_close(CUdeviceptr ptr);

#endif
