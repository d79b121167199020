// SPDX-License-Identifier: MIT
/*
 * Opening handles. The pages are mapped here and not by cumoor_import(), since that needs the
 * primary context, and the program may have only one of its own.
 */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "preload/pool/ipc.h"
#include "preload/pool/pooled.h"

struct import {
	struct ipc_handle handle;
	CUcontext context;
	CUdeviceptr base, start;
	size_t size, mapped;
	unsigned int openings; /* as with the driver, they give one address */
	LIST_ENTRY(import) link;
};

/* Guards the list and the openings. It comes before a table's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, import) imports;

static void import_free(struct import *import)
{
	if (import->mapped)
		RELAXED(driver.cuMemUnmap(import->base, import->mapped));
	if (import->base)
		RELAXED(driver.cuMemAddressFree(import->base, import->size));
	free(import);
}

static void end_import(struct record *record)
{
	struct import *import = record->owner;

	pthread_mutex_lock(&lock);
	LIST_REMOVE(import, link);
	pthread_mutex_unlock(&lock);
	import_free(import);
}

static int receive_descriptor(int server)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	char byte;
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	const struct cmsghdr *header;
	int fd = -1;

	if (TEMP_FAILURE_RETRY(recvmsg(server, &message, MSG_CMSG_CLOEXEC)) != 1)
		return -1;
	header = CMSG_FIRSTHDR(&message);
	if (header && header->cmsg_type == SCM_RIGHTS)
		memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	return fd;
}

static CUresult map_next_page(struct import *import, int server, size_t size)
{
	CUmemGenericAllocationHandle page;
	int fd = receive_descriptor(server);
	CUresult result;

	if (fd < 0)
		return CUDA_ERROR_MAP_FAILED;
	result = driver.cuMemImportFromShareableHandle(&page, (void *)(intptr_t)fd,
						       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
	close(fd);
	if (result)
		return result;
	result = driver.cuMemMap(import->base + import->mapped, size, 0, page, 0);
	driver.cuMemRelease(page); /* the mapping keeps it */
	if (!result)
		import->mapped += size;
	return result;
}

static CUresult map_pages(struct import *import, int server, int card)
{
	CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, card },
				   CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	struct sockaddr_un address;
	socklen_t length = ipc_address(import->handle.server, &address);
	struct ipc_answer answer;
	CUresult result;

	if (TEMP_FAILURE_RETRY(connect(server, (struct sockaddr *)&address, length)) ||
	    (!ipc_peer_is_trusted(server) && geteuid()) ||
	    TEMP_FAILURE_RETRY(
		    send(server, &import->handle, sizeof(import->handle), MSG_NOSIGNAL)) < 0 ||
	    TEMP_FAILURE_RETRY(recv(server, &answer, sizeof(answer), 0)) != sizeof(answer))
		return CUDA_ERROR_INVALID_HANDLE;
	import->size = answer.pages * answer.page_size;
	result = driver.cuMemAddressReserve(&import->base, import->size, 0, 0, 0);
	import->start = import->base + answer.offset;
	while (!result && import->mapped < import->size)
		result = map_next_page(import, server, answer.page_size);
	return result ? result : driver.cuMemSetAccess(import->base, import->size, &access, 1);
}

static CUresult import_new(const struct ipc_handle *handle, struct place place, struct import **out)
{
	struct import *import = calloc(1, sizeof(*import));
	CUresult result = CUDA_ERROR_OPERATING_SYSTEM;
	int server;

	if (!import)
		return CUDA_ERROR_OUT_OF_MEMORY;
	import->handle = *handle;
	import->context = place.context;
	import->openings = 1;
	server = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (server >= 0) {
		result = RELAXED(map_pages(import, server, place.card));
		close(server);
	}
	if (result)
		import_free(import);
	else
		*out = import;
	return result;
}

static bool open_again(const struct ipc_handle *handle, CUcontext context, CUdeviceptr *ptr)
{
	struct import *import;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(import, &imports, link)
		if (import->openings && import->context == context &&
		    !memcmp(&import->handle, handle, sizeof(*handle)))
			break;
	if (import) {
		import->openings++;
		*ptr = import->start;
	}
	pthread_mutex_unlock(&lock);
	return import;
}

static CUresult open_anew(const struct ipc_handle *handle, struct place place, CUdeviceptr *ptr)
{
	static _Atomic uint64_t last_id = (uint64_t)1 << 62; /* far from the driver's */
	struct record *record = record_new(IMPORTED, place.card, place.context);
	struct import *import = NULL;
	CUresult result = record ? import_new(handle, place, &import) : CUDA_ERROR_OUT_OF_MEMORY;

	if (result) {
		free(record);
		return result;
	}
	*ptr = record->start = import->start;
	record->size = handle->size;
	record->owner = import;
	record->id = ++last_id;
	record->end = end_import;
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&imports, import, link);
	pthread_mutex_unlock(&lock);
	if (table_add(&addresses, record))
		return CUDA_SUCCESS;
	record_free(record);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult ipc_open(CUdeviceptr *ptr, const CUipcMemHandle *theirs, unsigned int flags)
{
	struct ipc_handle handle;
	struct place place;

	memcpy(&handle, theirs, sizeof(handle));
	if (memcmp(handle.magic, IPC_MAGIC, sizeof(handle.magic)) != 0)
		return PASS;
	if (!ptr || flags & ~CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || !handle.size)
		return CUDA_ERROR_INVALID_VALUE;
	if (!place_of_thread(&place) || handle.server == ipc_own_server)
		return CUDA_ERROR_INVALID_CONTEXT;
	return open_again(&handle, place.context, ptr) ? CUDA_SUCCESS
						       : open_anew(&handle, place, ptr);
}

CUresult ipc_close(CUdeviceptr ptr)
{
	struct record *record = NULL, found;
	struct import *import;
	bool known;

	pthread_mutex_lock(&lock);
	known = table_find(&addresses, ptr, &found) && found.kind == IMPORTED && found.start == ptr;
	import = known ? found.owner : NULL;
	if (import && (!import->openings || !--import->openings))
		record = table_take(&addresses, ptr, KIND(IMPORTED));
	pthread_mutex_unlock(&lock);
	if (!record)
		return known ? CUDA_SUCCESS : PASS;
	/* Unmapping waits for nothing. */
	return table_finish(&addresses, record, wait_as_free_does(record->context));
}
