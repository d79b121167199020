// SPDX-License-Identifier: MIT
/* Making handles, and the thread that answers those who open them. */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "preload/cards.h"
#include "preload/pool/ipc.h"
#include "preload/pool/view.h"

/* A client that has stopped holds up the others for no longer than this. */
static const struct timeval patience = { .tv_sec = 10 };

/* Descriptors that are on their way count against the same limit, for all of a user's processes. */
static const int send_buffer = 4096;

#define PAUSE_US 10000 /* while the process has no descriptor to spare */

_Atomic uint64_t ipc_own_server;

static int listener = -1;

socklen_t ipc_address(uint64_t server, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
			"cumoor-ipc-%016" PRIx64, server);
}

bool ipc_peer_is_trusted(int socket)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
	       (peer.uid == geteuid() || !peer.uid);
}

static bool send_descriptor(int client, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	header->cmsg_len = CMSG_LEN(sizeof(fd));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	return TEMP_FAILURE_RETRY(sendmsg(client, &message, MSG_NOSIGNAL)) == 1;
}

static CUresult export_page(char *start, int *fd)
{
	CUmemGenericAllocationHandle page;
	CUresult result = driver.cuMemRetainAllocationHandle(&page, start);

	if (result)
		return result;
	result = driver.cuMemExportToShareableHandle(fd, page,
						     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
	driver.cuMemRelease(page);
	return result;
}

/* Pages outlast their card's context. */
static bool send_page(int client, int card, char *start)
{
	CUcontext context = card_primary(card);
	bool sent;
	int fd;

	if (context ? IN_CONTEXT(context, RELAXED(export_page(start, &fd)))
		    : RELAXED(export_page(start, &fd)))
		return false;
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	sent = send_descriptor(client, fd);
	close(fd);
	return sent;
}

/* One at a time, since a block may have more pages than a process may have descriptors. */
static void send_pages(int client, const struct view *view)
{
	struct cumoor_export layout;
	struct ipc_answer answer;
	bool sending;

	if (cumoor.export(block_device(view->block), view->block, &layout, NULL, 0) != -ERANGE)
		return;
	answer = (struct ipc_answer){ layout.pages, layout.page_size,
				      layout.offset + view->start - (uintptr_t)view->block };
	sending = TEMP_FAILURE_RETRY(send(client, &answer, sizeof(answer), MSG_NOSIGNAL)) > 0;
	for (size_t i = 0; sending && i < layout.pages; i++)
		sending = send_page(client, view->card,
				    (char *)view->block - layout.offset + i * layout.page_size);
}

static void answer_client(int client)
{
	struct ipc_handle handle;
	struct view view;
	uint64_t id;

	setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	setsockopt(client, SOL_SOCKET, SO_SNDBUF, &send_buffer, sizeof(send_buffer));
	if (ipc_peer_is_trusted(client) &&
	    TEMP_FAILURE_RETRY(recv(client, &handle, sizeof(handle), 0)) == sizeof(handle) &&
	    view_find(handle.start, &view) && view.start == handle.start &&
	    view_expose(&view, &id) && id == handle.id)
		send_pages(client, &view);
}

static void *serve(void *unused)
{
	for (;;) {
		int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (client >= 0) {
			answer_client(client);
			close(client);
		} else if (errno == EBADF || errno == ENOTSOCK || errno == EINVAL) {
			return NULL;
		} else {
			usleep(PAUSE_US);
		}
	}
}

/* Signals are the program's to handle. */
static bool start_thread(void)
{
	sigset_t all, before;
	pthread_t thread;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(&thread, NULL, serve, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err)
		return false;
	pthread_setname_np(thread, "cumoor-ipc");
	pthread_detach(thread);
	return true;
}

static void stop_listening(void)
{
	if (listener >= 0)
		close(listener);
	listener = -1;
}

static void start_server(void)
{
	struct sockaddr_un address;
	uint64_t name;

	if (getrandom(&name, sizeof(name), 0) != sizeof(name))
		return;
	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (listener < 0 ||
	    bind(listener, (struct sockaddr *)&address, ipc_address(name, &address)) ||
	    listen(listener, SOMAXCONN) || !start_thread()) {
		stop_listening();
		return;
	}
	/* Or a client would wait on a child for good, once this process has gone. */
	pthread_atfork(NULL, NULL, stop_listening);
	ipc_own_server = name;
}

CUresult ipc_get_handle(CUipcMemHandle *out, CUdeviceptr ptr)
{
	static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
	struct ipc_handle handle = { .magic = IPC_MAGIC };
	struct view view;

	if (!out || !view_find(ptr, &view) || !view_expose(&view, &handle.id))
		return PASS;
	pthread_mutex_lock(&starting);
	if (!ipc_own_server)
		start_server();
	pthread_mutex_unlock(&starting);
	if (!ipc_own_server)
		return CUDA_ERROR_OPERATING_SYSTEM;
	handle.server = ipc_own_server;
	handle.start = view.start;
	handle.size = view.size;
	memcpy(memset(out, 0, sizeof(*out)), &handle, sizeof(handle));
	return CUDA_SUCCESS;
}
