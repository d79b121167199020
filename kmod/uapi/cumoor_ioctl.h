/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The interface of /dev/cumoor. Open it with O_RDWR | O_CLOEXEC.
 *
 * Any descriptor answers questions about the machine and, for an admin, manages budgets.
 * CUMOOR_IOC_ATTACH makes it a client: it then appears in sysfs, and may pin, charge and map.
 * A client ends, and gives back all that it holds, when its owner's address space dies (exit or
 * exec), or when its last descriptor is closed and its last mapping is gone.
 *
 * Structs have one layout on every architecture. Start from a zeroed one. Any thread may make any
 * call at any time, and no call fails with EINTR. These errors are common to all calls:
 *
 *	ENOTTY		no such call
 *	EINVAL		an unknown flag, or padding that is not zero
 *	EFAULT		the argument cannot be read or written; the call has changed nothing
 *	ENOMEM		the kernel is out of memory; never a limit that an admin set
 *
 * and these to the calls marked "client", and to mmap():
 *
 *	ENOTCONN	the descriptor is not attached
 *	EACCES		another address space attached it: it was inherited or passed
 */
#ifndef _UAPI_CUMOOR_IOCTL_H
#define _UAPI_CUMOOR_IOCTL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#include "cumoor_stats.h"

#define CUMOOR_DEVICE_PATH "/dev/cumoor"
#define CUMOOR_SYSFS_PATH "/sys/class/misc/cumoor"

/* New calls and flags leave the version as it is: an older module says ENOTTY or EINVAL. */
#define CUMOOR_ABI_VERSION 1

#define CUMOOR_MAX_PINS 4096 /* of one client */
#define CUMOOR_MAX_CARDS 64  /* likewise */
#define CUMOOR_LABEL_SIZE 64
#define CUMOOR_CARD_SIZE 64
#define CUMOOR_PATH_SIZE 4096

/*
 * A client has three areas to map, with MAP_SHARED. A forked child inherits none of them.
 *
 * At CUMOOR_MMAP_STATS lies a struct cumoor_stats_area (cumoor_stats.h), for the client to write.
 * At CUMOOR_MMAP_PLACES lies a struct cumoor_stats_places, likewise.
 *
 * At CUMOOR_MMAP_STATES lies __u32[CUMOOR_MAX_PINS], PROT_READ only: each pin's state, by id.
 * A pin turns stale before the call that takes its pages away (munmap, mremap, mmap over it,
 * MADV_DONTNEED, ftruncate) returns. So while a pin is live, its addresses lead to its pages. The
 * converse does not hold: a pin also turns stale if the kernel tries to migrate one of its pages,
 * or if a mapping is split within a huge page's distance of it, as by munmap() or mprotect() of a
 * neighbour. A stale pin keeps its pages and its charge until it is unpinned.
 */
#define CUMOOR_MMAP_STATS 0
#define CUMOOR_MMAP_STATES 0x100000
#define CUMOOR_MMAP_PLACES 0x200000

#define CUMOOR_STATE_FREE 0
#define CUMOOR_STATE_LIVE 1
#define CUMOOR_STATE_STALE 2

/**
 * struct cumoor_ioc_info - CUMOOR_IOC_INFO: what the module is. It never changes shape.
 * @version: out: the module's CUMOOR_ABI_VERSION
 * @node_count: out: one more than the highest possible NUMA node
 */
struct cumoor_ioc_info {
	__u32 version;
	__u32 node_count;
};

/**
 * struct cumoor_ioc_attach - CUMOOR_IOC_ATTACH: become a client, owned by this address space
 * @version: the caller's CUMOOR_ABI_VERSION
 * @flags: 0
 * @id: out: the client's directory in sysfs is clients/@id. Ids are not reused.
 *
 * EPROTONOSUPPORT if the module does not speak @version, EISCONN if the descriptor is attached
 * already, and ENOSPC if the user has too many clients.
 */
struct cumoor_ioc_attach {
	__u32 version;
	__u32 flags;
	__aligned_u64 id;
};

/* The device will only read the range, which need not be writable. */
#define CUMOOR_PIN_READ_ONLY (1U << 0)

/**
 * struct cumoor_ioc_pin - CUMOOR_IOC_PIN (client): pin the whole pages under a range
 * @address: the range's start, at any alignment
 * @size: its length, above 0
 * @node_bytes: a pointer to __u64[@node_count], which gets the pin's bytes on each node
 * @node_count: the length of that array; may be 0. Entries past the machine's count are untouched.
 * @flags: CUMOOR_PIN_*
 * @id: out: below CUMOOR_MAX_PINS. It is reused after CUMOOR_IOC_UNPIN.
 * @pad: 0
 * @label: for sysfs; must hold a NUL
 *
 * Ranges may overlap, and each is charged in full, as is a huge page of which a range has any part.
 * The errors:
 *
 *	EDQUOT		a cgroup's budget refuses
 *	EPERM		RLIMIT_MEMLOCK refuses; never under a budget
 *	ENOMEM		the user would hold more than the machine has
 *	ENOSPC		the client or its user has too many pins
 *	EFAULT		the range is not all mapped, is not writable, or cannot be pinned for long
 *	EOVERFLOW	the range wraps around
 */
struct cumoor_ioc_pin {
	__aligned_u64 address;
	__aligned_u64 size;
	__aligned_u64 node_bytes;
	__u32 node_count;
	__u32 flags;
	__u32 id;
	__u32 pad;
	char label[CUMOOR_LABEL_SIZE];
};

/**
 * struct cumoor_ioc_unpin - CUMOOR_IOC_UNPIN (client): release a pin, live or stale
 * @id: from CUMOOR_IOC_PIN; ENOENT if there is no such pin
 * @flags: 0
 */
struct cumoor_ioc_unpin {
	__u32 id;
	__u32 flags;
};

/**
 * struct cumoor_ioc_charge - CUMOOR_IOC_CHARGE, CUMOOR_IOC_UNCHARGE (client): count host memory
 *	that the device's driver pins, such as overflow pages, under the same limits as pins
 * @bytes: a multiple of the page size, above 0
 * @flags: 0
 * @pad: 0
 *
 * A charge fails like a pin, with EDQUOT, EPERM or ENOMEM. To uncharge more than was charged is
 * ERANGE.
 */
struct cumoor_ioc_charge {
	__aligned_u64 bytes;
	__u32 flags;
	__u32 pad;
};

#define CUMOOR_LIMIT_MACHINE 0 /* only the size of the machine's memory */
#define CUMOOR_LIMIT_MEMLOCK 1
#define CUMOOR_LIMIT_BUDGET 2

/**
 * struct cumoor_ioc_limit - CUMOOR_IOC_LIMIT: what bounds the caller's next pin
 * @limit_bytes: out: the limit; of several budgets, the one with the least room
 * @used_bytes: out: what counts against it, in all processes. It may be above the limit.
 * @kind: out: CUMOOR_LIMIT_*
 * @pad: out: 0
 *
 * The descriptor need not be attached, except for version 0.1 of the module. EACCES if another
 * address space attached it.
 */
struct cumoor_ioc_limit {
	__aligned_u64 limit_bytes;
	__aligned_u64 used_bytes;
	__u32 kind;
	__u32 pad;
};

/**
 * struct cumoor_ioc_show_device - CUMOOR_IOC_SHOW_DEVICE (client): show a device of the statistics
 *	area in sysfs, as clients/ID/devices/@index, from now on. A repeat does nothing.
 * @index: below CUMOOR_STATS_DEVICES
 * @flags: 0
 */
struct cumoor_ioc_show_device {
	__u32 index;
	__u32 flags;
};

/**
 * struct cumoor_ioc_pci_node - CUMOOR_IOC_PCI_NODE: where a PCI device is; ENODEV if there is none
 * @domain: its address, as in domain:bus:device.function
 * @bus: likewise
 * @device: likewise, below 32
 * @function: likewise, below 8
 * @pad: 0
 * @flags: 0
 * @node: out: its NUMA node, or -1 if the firmware does not say
 */
struct cumoor_ioc_pci_node {
	__u32 domain;
	__u8 bus;
	__u8 device;
	__u8 function;
	__u8 pad;
	__u32 flags;
	__s32 node;
};

/**
 * struct cumoor_ioc_node - CUMOOR_IOC_NODE: what all clients have pinned on a NUMA node
 * @node: below the count that CUMOOR_IOC_INFO gives, or else ENODEV
 * @flags: 0
 * @pinned_bytes: out
 */
struct cumoor_ioc_node {
	__u32 node;
	__u32 flags;
	__aligned_u64 pinned_bytes;
};

/**
 * struct cumoor_ioc_budget - CUMOOR_IOC_BUDGET_SET, CUMOOR_IOC_BUDGET_REMOVE: bound the pins and
 *	charges of all clients in a cgroup and below it
 * @cgroup_fd: an open directory of cgroup v2; EBADF if it is anything else
 * @flags: 0
 * @limit_bytes: the budget, which replaces an earlier one; 0 forbids all pins. For a removal, 0.
 *
 * Under a budget RLIMIT_MEMLOCK does not apply, and no capability lifts it. The budgets of all
 * ancestors apply. What is pinned already counts, but is never taken away. A budget lapses when
 * its cgroup is removed. Until then the module cannot be unloaded.
 *
 * EPERM without CAP_SYS_ADMIN in the initial user namespace. ENOENT if the cgroup has been
 * removed, or has no budget to remove.
 */
struct cumoor_ioc_budget {
	__s32 cgroup_fd;
	__u32 flags;
	__aligned_u64 limit_bytes;
};

/**
 * struct cumoor_ioc_budget_next - CUMOOR_IOC_BUDGET_NEXT: list budgets, one in each call
 * @cgroup_id: in: 0, or the last call's result. Out: the next higher cgroup id that has a budget;
 *	on 64-bit machines that is the inode number of the cgroup's directory.
 * @limit_bytes: out: the budget
 * @used_bytes: out: what counts against it
 * @flags: 0
 * @pad: 0
 * @path: out: from the root of the hierarchy, as raw bytes with a NUL; cut short if too long
 *
 * ENOENT after the last one. EPERM without CAP_SYS_ADMIN.
 */
struct cumoor_ioc_budget_next {
	__aligned_u64 cgroup_id;
	__aligned_u64 limit_bytes;
	__aligned_u64 used_bytes;
	__u32 flags;
	__u32 pad;
	char path[CUMOOR_PATH_SIZE];
};

/* More than a card has, and so little that the sum of all clients' charges cannot wrap. */
#define CUMOOR_MAX_CARD_BYTES (1ULL << 44)

/**
 * struct cumoor_ioc_card_join - CUMOOR_IOC_CARD_JOIN (client): say that the client uses a card
 * @name: its PCI address, as in "0000:81:00.0"; for a slice of a card, that address, a slash and
 *	the slice's own name. Any text will do that all clients agree on, but not "" or "*".
 * @size_bytes: its memory, above 0 and at most CUMOOR_MAX_CARD_BYTES. It serves only to turn a
 *	budget's share into bytes for this client.
 * @flags: 0
 * @card: out: from 1 to CUMOOR_MAX_CARDS. A repeat gives the same number, and changes nothing.
 *
 * ENOSPC if the client or its user has too many cards. After EFAULT it may have joined.
 */
struct cumoor_ioc_card_join {
	char name[CUMOOR_CARD_SIZE];
	__aligned_u64 size_bytes;
	__u32 flags;
	__u32 card;
};

/**
 * struct cumoor_ioc_card_charge - CUMOOR_IOC_CARD_CHARGE, CUMOOR_IOC_CARD_UNCHARGE (client): count
 *	memory that the client holds on a card
 * @card: from CUMOOR_IOC_CARD_JOIN; here and below, any other number is EINVAL
 * @flags: 0
 * @bytes: above 0
 *
 * EDQUOT if a budget refuses, and EOVERFLOW if the client would hold more than
 * CUMOOR_MAX_CARD_BYTES there. To uncharge more than was charged is ERANGE.
 */
struct cumoor_ioc_card_charge {
	__u32 card;
	__u32 flags;
	__aligned_u64 bytes;
};

/**
 * struct cumoor_ioc_card_limit - CUMOOR_IOC_CARD_LIMIT: what would bound the caller's charges on a
 *	card. The caller need not be a client.
 * @name: as for CUMOOR_IOC_CARD_JOIN; or "", to learn only whether any card has a budget for it
 * @size_bytes: the card's memory, to turn a budget's share into bytes; may be 0
 * @flags: 0
 * @pad: 0
 * @limit: out: of kind CUMOOR_LIMIT_BUDGET, or all zero if no budget applies
 */
struct cumoor_ioc_card_limit {
	char name[CUMOOR_CARD_SIZE];
	__aligned_u64 size_bytes;
	__u32 flags;
	__u32 pad;
	struct cumoor_ioc_limit limit;
};

#define CUMOOR_SIGNAL_REST_MS 100
#define CUMOOR_SIGNAL_PATIENCE_MS 1000

/* What is full is the caller's tightest budget on the card, so signal only those under it. */
#define CUMOOR_FULL_BUDGET (1U << 0)

/**
 * struct cumoor_ioc_card_full - CUMOOR_IOC_CARD_FULL (client): signal that a card is full
 * @card: from CUMOOR_IOC_CARD_JOIN
 * @flags: CUMOOR_FULL_*
 *
 * The signal goes to each other client that listens and has a charge on the card, whoever its
 * user is, unless it answered one in the last CUMOOR_SIGNAL_REST_MS. It says nothing of the sender.
 *
 * EINPROGRESS while one of them has yet to answer a signal that is younger than
 * CUMOOR_SIGNAL_PATIENCE_MS. Call again until the result is 0: then waiting will gain nothing.
 */
struct cumoor_ioc_card_full {
	__u32 card;
	__u32 flags;
};

/**
 * struct cumoor_ioc_signals - CUMOOR_IOC_SIGNALS (client): answer the signals that the last call
 *	took, and take the new ones. A client listens from its first call on, and its descriptor
 *	polls readable while there are signals to take.
 * @cards: out: bit N - 1 is set if somebody found card N full. After EFAULT these are lost.
 */
struct cumoor_ioc_signals {
	__aligned_u64 cards;
};

#define CUMOOR_EACH_CARD "*"
#define CUMOOR_WHOLE_CARD 1000000

/* If the cgroup has a budget for this card already, raise neither of its bounds. */
#define CUMOOR_BUDGET_KEEP_LOWER (1U << 0)

/**
 * struct cumoor_ioc_card_budget - CUMOOR_IOC_CARD_BUDGET_SET, CUMOOR_IOC_CARD_BUDGET_REMOVE: bound
 *	what all clients in a cgroup and below it charge on a card
 * @cgroup_fd: an open directory of cgroup v2
 * @flags: CUMOOR_BUDGET_*; for a removal, 0
 * @limit_bytes: the budget; for a removal, 0
 * @share_ppm: a second bound, in millionths of the card, up to CUMOOR_WHOLE_CARD; for a removal, 0
 * @pad: 0
 * @card: a card's name, which covers its slices too; or CUMOOR_EACH_CARD, which bounds each card or
 *	slice by itself
 *
 * The rules and errors are those of struct cumoor_ioc_budget. sysfs lists these budgets.
 */
struct cumoor_ioc_card_budget {
	__s32 cgroup_fd;
	__u32 flags;
	__aligned_u64 limit_bytes;
	__u32 share_ppm;
	__u32 pad;
	char card[CUMOOR_CARD_SIZE];
};

/**
 * struct cumoor_ioc_record - CUMOOR_IOC_RECORD: what the clients in a cgroup and below it have
 *	done, living or dead, since the first such call for that cgroup
 * @cgroup_fd: an open directory of cgroup v2
 * @flags: 0
 * @peak_device_bytes: out: the most that they had charged at one time, on all cards together
 * @peak_pinned_bytes: out: likewise of host memory, with what they say is unaccounted
 * @counts: out: the sums of their own counts
 *
 * A record lapses when its cgroup is removed. Until then the module cannot be unloaded. The errors
 * are those of CUMOOR_IOC_BUDGET_SET, but after EFAULT the record may have begun.
 */
struct cumoor_ioc_record {
	__s32 cgroup_fd;
	__u32 flags;
	__aligned_u64 peak_device_bytes;
	__aligned_u64 peak_pinned_bytes;
	struct cumoor_stats_counts counts;
};

#define CUMOOR_IOC_TYPE 0xC7

#define CUMOOR_IOC_INFO _IOR(CUMOOR_IOC_TYPE, 0x00, struct cumoor_ioc_info)
#define CUMOOR_IOC_ATTACH _IOWR(CUMOOR_IOC_TYPE, 0x01, struct cumoor_ioc_attach)
#define CUMOOR_IOC_PIN _IOWR(CUMOOR_IOC_TYPE, 0x02, struct cumoor_ioc_pin)
#define CUMOOR_IOC_UNPIN _IOW(CUMOOR_IOC_TYPE, 0x03, struct cumoor_ioc_unpin)
#define CUMOOR_IOC_CHARGE _IOW(CUMOOR_IOC_TYPE, 0x04, struct cumoor_ioc_charge)
#define CUMOOR_IOC_UNCHARGE _IOW(CUMOOR_IOC_TYPE, 0x05, struct cumoor_ioc_charge)
#define CUMOOR_IOC_LIMIT _IOR(CUMOOR_IOC_TYPE, 0x06, struct cumoor_ioc_limit)
#define CUMOOR_IOC_SHOW_DEVICE _IOW(CUMOOR_IOC_TYPE, 0x07, struct cumoor_ioc_show_device)
#define CUMOOR_IOC_PCI_NODE _IOWR(CUMOOR_IOC_TYPE, 0x08, struct cumoor_ioc_pci_node)
#define CUMOOR_IOC_NODE _IOWR(CUMOOR_IOC_TYPE, 0x09, struct cumoor_ioc_node)
#define CUMOOR_IOC_BUDGET_SET _IOW(CUMOOR_IOC_TYPE, 0x0a, struct cumoor_ioc_budget)
#define CUMOOR_IOC_BUDGET_REMOVE _IOW(CUMOOR_IOC_TYPE, 0x0b, struct cumoor_ioc_budget)
#define CUMOOR_IOC_BUDGET_NEXT _IOWR(CUMOOR_IOC_TYPE, 0x0c, struct cumoor_ioc_budget_next)
#define CUMOOR_IOC_CARD_JOIN _IOWR(CUMOOR_IOC_TYPE, 0x0d, struct cumoor_ioc_card_join)
#define CUMOOR_IOC_CARD_LIMIT _IOWR(CUMOOR_IOC_TYPE, 0x0e, struct cumoor_ioc_card_limit)
#define CUMOOR_IOC_CARD_FULL _IOW(CUMOOR_IOC_TYPE, 0x0f, struct cumoor_ioc_card_full)
#define CUMOOR_IOC_SIGNALS _IOR(CUMOOR_IOC_TYPE, 0x10, struct cumoor_ioc_signals)
#define CUMOOR_IOC_CARD_BUDGET_SET _IOW(CUMOOR_IOC_TYPE, 0x11, struct cumoor_ioc_card_budget)
#define CUMOOR_IOC_CARD_BUDGET_REMOVE _IOW(CUMOOR_IOC_TYPE, 0x12, struct cumoor_ioc_card_budget)
#define CUMOOR_IOC_RECORD _IOWR(CUMOOR_IOC_TYPE, 0x13, struct cumoor_ioc_record)
#define CUMOOR_IOC_CARD_CHARGE _IOW(CUMOOR_IOC_TYPE, 0x14, struct cumoor_ioc_card_charge)
#define CUMOOR_IOC_CARD_UNCHARGE _IOW(CUMOOR_IOC_TYPE, 0x15, struct cumoor_ioc_card_charge)

#endif
