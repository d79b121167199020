// SPDX-License-Identifier: MIT
/* Seccomp halts each io_uring_enter() while a thread of ours edits what is being submitted. */

#include "rig/ring.h"

#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "rig/files.h"

struct spied ring_calls;

static struct io_sqring_offsets offsets; /* the same in every ring */
static int listener;

static void *map_part(int ring, size_t size, off_t part)
{
	void *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring, part);

	ck_assert(map != MAP_FAILED);
	return map;
}

static void spoil(struct io_uring_sqe *sqe)
{
	if (sqe->opcode == IORING_OP_NOP || !spied_fails(&ring_calls))
		return;
	if (ring_calls.error && sqe->opcode == IORING_OP_MADVISE)
		sqe->fadvise_advice = UINT16_MAX;
	else if (ring_calls.error)
		sqe->fd = -1;
	else if (sqe->len > (unsigned int)getpagesize())
		sqe->len = getpagesize();
}

/* liburing keeps entries in the order of the queue. */
static void edit_submission(int ring, unsigned int count)
{
	char *queue = map_part(ring, getpagesize(), IORING_OFF_SQ_RING);
	uint32_t head = *(uint32_t *)(queue + offsets.head);
	uint32_t entries = *(uint32_t *)(queue + offsets.ring_entries);
	struct io_uring_sqe *sqes = map_part(ring, entries * sizeof(*sqes), IORING_OFF_SQES);

	for (unsigned int i = 0; i < count; i++)
		spoil(&sqes[(head + i) % entries]);
	munmap(sqes, entries * sizeof(*sqes));
	munmap(queue, getpagesize());
}

static void *supervise(void *unused)
{
	for (;;) {
		struct seccomp_notif_resp answer = { .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
		struct seccomp_notif halted = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &halted))
			continue;
		edit_submission((int)halted.data.args[0], halted.data.args[1]);
		answer.id = halted.id;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	return NULL;
}

void rings_watch(void)
{
	struct io_uring_params params = { 0 };
	int ring = (int)syscall(SYS_io_uring_setup, 1, &params);
	pthread_t thread;

	if (ring < 0)
		skip("io_uring is refused here");
	close(ring);
	offsets = params.sq_off;
	listener = halt_system_call(SYS_io_uring_enter);
	OK(pthread_create(&thread, NULL, supervise, NULL));
	OK(pthread_detach(thread));
}
