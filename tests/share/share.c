// SPDX-License-Identifier: MIT
/* Peers, and blocks shared with a second process. */

#include <sys/socket.h>
#include <sys/wait.h>

#include "rig/kernel.h"
#include "rig/spy.h"

#define SIZE (5 * MIB)
#define MAX_FDS 8

struct ipc_handle {
	char bytes[64];
};

struct offer {
	struct cumoor_export layout;
	struct ipc_handle handle;
};

static void pass_offer(int socket, bool sending, struct offer *offer, int *fds)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(MAX_FDS * sizeof(int))];
	} control = { .header = { CMSG_LEN(offer->layout.pages * sizeof(int)), SOL_SOCKET,
				  SCM_RIGHTS } };
	struct iovec data = { offer, sizeof(*offer) };
	struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control };

	message.msg_controllen = sending ? control.header.cmsg_len : sizeof(control);
	if (sending)
		memcpy(CMSG_DATA(&control.header), fds, MAX_FDS * sizeof(int));
	ck_assert((sending ? sendmsg(socket, &message, 0) : recvmsg(socket, &message, 0)) ==
		  sizeof(*offer));
	memcpy(fds, CMSG_DATA(&control.header), MAX_FDS * sizeof(int));
}

static void make_context_current(void)
{
	int (*retain)(void **, int) = driver_function("cuDevicePrimaryCtxRetain");
	int (*set_current)(void *) = driver_function("cuCtxSetCurrent");
	void *context;

	OK(retain(&context, 0));
	OK(set_current(context));
}

static void *open_by_ipc(const struct offer *offer)
{
	int (*open_handle)(char **, struct ipc_handle, unsigned int) =
		driver_function("cuIpcOpenMemHandle_v2");
	char *region;

	make_context_current();
	OK(open_handle(&region, offer->handle, 1));
	return region + offer->layout.offset;
}

/* Forked before first use. It checks the block that it is offered, and paints it anew. */
static int start_partner(pid_t *partner)
{
	struct offer offer = { 0 };
	int sockets[2], fds[MAX_FDS];
	void *block;

	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	*partner = fork();
	close(sockets[!*partner ? 0 : 1]);
	if (*partner)
		return sockets[0];
	start();
	pass_offer(sockets[1], false, &offer, fds);
	if (offer.layout.pages)
		OK(cumoor_import(dev, &offer.layout, fds, &block));
	else
		block = open_by_ipc(&offer);
	inspect(block, SIZE, 1, NULL);
	paint(block, SIZE, 2, NULL);
	assert_intact(NULL);
	if (offer.layout.pages)
		OK(cumoor_import_close(dev, block, NULL));
	exit(0);
}

static void finish_sharing(int socket, pid_t partner, struct offer *offer, int *fds, void *block)
{
	int status;

	paint(block, SIZE, 1, NULL);
	OK(cumoor_sync(dev, NULL));
	pass_offer(socket, true, offer, fds);
	ck_assert(waitpid(partner, &status, 0) == partner && !status);
	inspect(block, SIZE, 2, NULL);
	assert_intact(NULL);
}

TEST(a_block_is_shared_by_exported_handles)
{
	struct offer offer = { 0 };
	int fds[MAX_FDS] = { 0 };
	pid_t partner;
	int socket = start_partner(&partner);
	void *block;

	start_with_limit("64M");
	alloc(MIB + 256, NULL);
	block = alloc(SIZE, NULL);
	FAILS(-ERANGE, "4 pages", cumoor_export(dev, block, &offer.layout, NULL, 0));
	OK(cumoor_export(dev, block, &offer.layout, fds, MAX_FDS));
	finish_sharing(socket, partner, &offer, fds, block);
}

TEST(a_plain_block_is_shared_by_classic_ipc)
{
	struct cumoor_block found = { .struct_size = sizeof(found) };
	int (*get_handle)(struct ipc_handle *, void *);
	struct offer offer = { 0 };
	struct cumoor_pool *pool;
	int fds[MAX_FDS] = { 0 }, socket;
	void *block;
	pid_t partner;

	if (!on_cuda())
		skip("only cuda has classic IPC");
	socket = start_partner(&partner);
	start();
	OK(cumoor_pool_create(dev, CUMOOR_POOL_PLAIN, &pool));
	OK(cumoor_pool_alloc(pool, MIB, NULL, &block));
	OK(cumoor_pool_alloc(pool, SIZE, NULL, &block));
	OK(cumoor_block_find(block, &found));
	get_handle = driver_function("cuIpcGetMemHandle");
	make_context_current();
	OK(get_handle(&offer.handle, found.region));
	offer.layout.offset = (char *)block - (char *)found.region;
	finish_sharing(socket, partner, &offer, fds, block);
}

TEST(a_page_that_was_shared_never_moves)
{
	struct cumoor_export layout;
	int fds[MAX_FDS];
	void *block;

	start_with_limit("12M");
	block = alloc(4 * MIB, NULL);
	alloc(2 * MIB, NULL);
	OK(cumoor_export(dev, block, &layout, fds, MAX_FDS));
	release(block, NULL);
	alloc(10 * MIB, NULL);
	ck_assert_uint_eq(stats().pages_moved, 0);
}

TEST(what_cannot_be_shared_is_refused)
{
	struct cumoor_export layout = {
		.pages = 1, .page_size = 2 * MIB, .offset = 256, .size = 2 * MIB
	};
	int fds[MAX_FDS] = { 0 };
	void *ptr;

	configure("CUMOOR_POOL", "plain");
	start();
	FAILS(-EINVAL, "layout", cumoor_import(dev, &layout, fds, &ptr));
	FAILS(-ENOTSUP, "classic CUDA IPC",
	      cumoor_export(dev, alloc(MIB, NULL), &layout, fds, MAX_FDS));
	FAILS(-EINVAL, "no block", cumoor_export(dev, &layout, &layout, fds, MAX_FDS));
	FAILS(-EINVAL, "not an import", cumoor_import_close(dev, &layout, NULL));
}

TEST(peer_access_covers_old_pages_and_pages_that_move)
{
	struct cumoor_device *peer;
	void *block;

	spy_install();
	configure("CUMOOR_DEVICE_LIMIT", "8M");
	peer = start_two_devices();
	block = alloc(2 * MIB, NULL);
	alloc(2 * MIB, NULL);
	spy.page_access.calls = 0;
	OK(cumoor_peer_enable(dev, peer));
	OK(cumoor_peer_enable(dev, peer));
	ck_assert_uint_eq(spy.page_access.calls, 2);
	release(block, NULL);
	alloc(6 * MIB, NULL);
	ck_assert(stats().pages_moved == 1 && spy.page_access.calls == 4);
}

static void export_painted(struct cumoor_export *layout, int *fds)
{
	void *block = alloc(SIZE, NULL);

	paint(block, SIZE, 1, NULL);
	OK(cumoor_sync(dev, NULL));
	OK(cumoor_export(dev, block, layout, fds, MAX_FDS));
}

/* The peer is enabled after the import in turn 0, and before it in turn 1. */
TEST_LOOP(peer_access_covers_imported_blocks, 2)
{
	struct cumoor_device *importer;
	struct cumoor_export layout;
	int fds[MAX_FDS];
	void *block;

	spy_install();
	importer = start_two_devices();
	export_painted(&layout, fds);
	spy.page_access.calls = 0;
	if (_i)
		OK(cumoor_peer_enable(importer, dev));
	OK(cumoor_import(importer, &layout, fds, &block));
	OK(cumoor_peer_enable(importer, dev));
	ck_assert_uint_eq(spy.page_access.calls, 2);
	inspect(block, SIZE, 1, NULL);
	assert_intact(NULL);
	OK(cumoor_import_close(importer, block, NULL));
}

TEST(an_import_that_a_peer_cannot_reach_is_an_error)
{
	struct cumoor_device *importer;
	struct cumoor_export layout;
	int fds[MAX_FDS];
	void *block;

	spy_install();
	importer = start_two_devices();
	export_painted(&layout, fds);
	OK(cumoor_import(importer, &layout, fds, &block));
	spy.page_access.fail_in = 1;
	FAILS(-EIO, "device 0 cannot reach an imported block", cumoor_peer_enable(importer, dev));
	OK(cumoor_peer_enable(importer, dev));
	OK(cumoor_import_close(importer, block, NULL));

	spy.page_access.fail_in = 2;
	spy.page_unmap.calls = 0;
	FAILS(-EIO, "device 0 cannot reach", cumoor_import(importer, &layout, fds, &block));
	ck_assert_uint_eq(spy.page_unmap.calls, 1);
	FAILS(-EINVAL, "not an import", cumoor_import_close(importer, block, NULL));
}

static uint64_t exposed_id(void *block)
{
	uint64_t id;

	OK(cumoor_block_expose(dev, block, &id));
	return id;
}

TEST(an_exposed_blocks_id_changes_with_its_size_or_its_pages_and_with_nothing_else)
{
	void *block;
	uint64_t id;

	start_with_limit("64M");
	block = alloc(8 * MIB, NULL);
	id = exposed_id(block);
	release(block, NULL);
	ck_assert_ptr_eq(alloc(8 * MIB, NULL), block);
	ck_assert_uint_eq(exposed_id(block), id);
	release(block, NULL);
	ck_assert_ptr_eq(alloc(7 * MIB, NULL), block);
	ck_assert_uint_ne(exposed_id(block), id);
	alloc(8 * MIB, NULL); /* keeps the addresses reserved */
	release(block, NULL);
	OK(cumoor_trim(dev, 0));
	ck_assert_ptr_eq(alloc(6 * MIB, NULL), block);
	id = exposed_id(block);
	release(block, NULL);
	OK(cumoor_trim(dev, 0));
	ck_assert_ptr_eq(alloc(6 * MIB, NULL), block);
	ck_assert_uint_ne(exposed_id(block), id);
	FAILS(-EINVAL, "no block", cumoor_block_expose(dev, (char *)block + 256, &id));
}

static void *grow_and_trim(void *done)
{
	for (int round = 0; round < 50; round++) {
		void *small = alloc(KIB, NULL),
		     *large = alloc((size_t)(40 + round % 3) * MIB, NULL);

		release(small, NULL);
		release(large, NULL);
		OK(cumoor_trim(dev, 0));
	}
	*(atomic_bool *)done = true;
	return NULL;
}

TEST_LOOP(a_block_is_found_and_exposed_while_memory_comes_and_goes_around_it, 2)
{
	struct cumoor_block first = { .struct_size = sizeof(first) }, found = first;
	atomic_bool done = false;
	pthread_t thread;
	uint64_t id;
	void *block;

	setenv("CUMOOR_POOL", _i ? "plain" : "paged", 1);
	start();
	block = alloc(SIZE, NULL);
	OK(cumoor_block_find(block, &first));
	ck_assert(!first.region == !_i);
	id = _i ? 0 : exposed_id(block);
	OK(pthread_create(&thread, NULL, grow_and_trim, &done));
	for (; !atomic_load(&done); usleep(10)) {
		OK(cumoor_block_find((char *)block + MIB, &found));
		ck_assert_ptr_eq(found.region, first.region);
		if (!_i)
			ck_assert_uint_eq(exposed_id(block), id);
	}
	OK(pthread_join(thread, NULL));
}
