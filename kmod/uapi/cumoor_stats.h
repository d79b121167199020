/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The statistics area: what one process says that it holds. With the module the area is mapped
 * from /dev/cumoor and shown in sysfs; without it, the same layout lies in a memfd.
 *
 * The area starts as zeros, and one thread of the process writes it:
 *
 *	sequence++ (now odd); release fence; store the fields; release fence; sequence++
 *
 * A reader copies what it wants between two equal, even readings of the sequence. It tries only a
 * few times, since the writer may have stopped or may lie, and it trusts nothing in the copy.
 *
 * Text is padded with NULs; a reader ignores a field's last byte. Spare words are zero until a
 * later release names them, which does not change the version. No field holds an address.
 */
#ifndef _UAPI_CUMOOR_STATS_H
#define _UAPI_CUMOOR_STATS_H

#include <linux/types.h>

#define CUMOOR_STATS_MEMFD "cumoor-stats" /* the memfd's name */
#define CUMOOR_STATS_MAGIC 0x524d5543	  /* "CUMR" in little-endian memory */
#define CUMOOR_STATS_VERSION 1

#define CUMOOR_STATS_DEVICES 16
#define CUMOOR_STATS_TAGS 16
#define CUMOOR_STATS_BLOCKS 8
#define CUMOOR_STATS_PLACES 16
#define CUMOOR_STATS_NAME_SIZE 64
#define CUMOOR_STATS_PLACE_SIZE 128

/* Indexes of a device's traffic, and of a process's. */
#define CUMOOR_STATS_HOST_TO_DEVICE 0
#define CUMOOR_STATS_DEVICE_TO_HOST 1
#define CUMOOR_STATS_PEER_TO_DEVICE 2
#define CUMOOR_STATS_FILE_TO_DEVICE 3
#define CUMOOR_STATS_DEVICE_TO_FILE 4
#define CUMOOR_STATS_DEVICE_WAYS 5

#define CUMOOR_STATS_FILE_TO_HOST 0
#define CUMOOR_STATS_HOST_TO_FILE 1
#define CUMOOR_STATS_HOST_WAYS 2

/* A process's state. It is running also while it has suspended some of its memory by itself. */
#define CUMOOR_STATS_RUNNING 0
#define CUMOOR_STATS_SUSPENDING 1
#define CUMOOR_STATS_SUSPENDED 2
#define CUMOOR_STATS_RESUMING 3

/**
 * struct cumoor_stats_traffic - the transfers in one direction that have ended
 * @bytes: what they moved
 * @ns: the time that they took
 */
struct cumoor_stats_traffic {
	__u64 bytes;
	__u64 ns;
};

/**
 * struct cumoor_stats_counts - what goes into the record of a process's job. Any thread adds to
 *	these at once, whatever the sequence, so that they are right however the process ends.
 * @device_refusals: requests for device memory that failed for want of room
 * @pinned_refusals: likewise for pinned memory
 * @moved_bytes: by direction: a device's directions, and then the process's
 */
struct cumoor_stats_counts {
	__u64 device_refusals;
	__u64 pinned_refusals;
	__u64 moved_bytes[CUMOOR_STATS_DEVICE_WAYS + CUMOOR_STATS_HOST_WAYS];
};

/**
 * struct cumoor_stats_tag - the live blocks that share a tag
 * @bytes: their total; 0 in an unused slot
 * @name: the tag; empty for blocks that have none
 */
struct cumoor_stats_tag {
	__u64 bytes;
	char name[CUMOOR_STATS_NAME_SIZE];
};

/**
 * struct cumoor_stats_block - one live block
 * @bytes: its size; 0 in an unused slot
 * @birth_ns: when it was allocated, on CLOCK_MONOTONIC; 0 if that is not known
 * @tag: its tag
 */
struct cumoor_stats_block {
	__u64 bytes;
	__u64 birth_ns;
	char tag[CUMOOR_STATS_NAME_SIZE];
};

/**
 * struct cumoor_stats_device - one logical device
 * @pci: its PCI address, such as "0000:81:00.0"; empty if it has none
 * @used_bytes: in live blocks
 * @reserved_bytes: held from the driver
 * @peak_used_bytes: the most that @used_bytes has been
 * @peak_reserved_bytes: the most that @reserved_bytes has been
 * @limit_bytes: the most that the pool may reserve
 * @overflow_bytes: host memory that backs device addresses
 * @traffic: by direction
 * @managed_bytes: managed memory, which is in none of the other figures
 * @card_bytes: the size of its card
 * @suspended_bytes: pages that have gone back to the driver, and that a resume needs
 * @suspended_host_bytes: what of their contents is in host memory
 * @suspended_disk_bytes: and what is in the spill file
 * @spare: zero
 * @tags: the largest totals, largest first
 * @blocks: the largest live blocks, largest first
 */
struct cumoor_stats_device {
	char pci[32];
	__u64 used_bytes;
	__u64 reserved_bytes;
	__u64 peak_used_bytes;
	__u64 peak_reserved_bytes;
	__u64 limit_bytes;
	__u64 overflow_bytes;
	struct cumoor_stats_traffic traffic[CUMOOR_STATS_DEVICE_WAYS];
	__u64 managed_bytes;
	__u64 card_bytes;
	__u64 suspended_bytes;
	__u64 suspended_host_bytes;
	__u64 suspended_disk_bytes;
	__u64 spare[7];
	struct cumoor_stats_tag tags[CUMOOR_STATS_TAGS];
	struct cumoor_stats_block blocks[CUMOOR_STATS_BLOCKS];
};

/**
 * struct cumoor_stats_area - one process
 * @magic: CUMOOR_STATS_MAGIC
 * @version: CUMOOR_STATS_VERSION
 * @sequence: odd while the writer is at work
 * @device_mask: bit N is set if @devices[N] is in use
 * @job: the launcher's name for the job; empty outside a job. A label, never authority.
 * @rank: the process's rank, as text; empty if it has none. A label as well.
 * @pool_bytes: host memory that the library has pinned: pools, overflow pages and registrations
 * @unaccounted_bytes: the part of @pool_bytes that is not pinned through the module; it is
 *	written like @counts
 * @traffic: between files and host memory, by direction
 * @counts: for the job's record
 * @state: CUMOOR_STATS_RUNNING or one of those after it
 * @spare: zero
 * @devices: by logical index
 */
struct cumoor_stats_area {
	__u32 magic;
	__u32 version;
	__u32 sequence;
	__u32 device_mask;
	char job[CUMOOR_STATS_NAME_SIZE];
	char rank[16];
	__u64 pool_bytes;
	__u64 unaccounted_bytes;
	struct cumoor_stats_traffic traffic[CUMOOR_STATS_HOST_WAYS];
	struct cumoor_stats_counts counts;
	__u64 state;
	__u64 spare[4];
	struct cumoor_stats_device devices[CUMOOR_STATS_DEVICES];
};

/**
 * struct cumoor_stats_place - the live blocks that one line or function has allocated
 * @bytes: their total; 0 in an unused slot
 * @blocks: how many they are
 * @block_mask: bit N is set if the device's @blocks[N] is one of them
 * @name: such as "train.py:42 (step)"
 */
struct cumoor_stats_place {
	__u64 bytes;
	__u64 blocks;
	__u64 block_mask;
	char name[CUMOOR_STATS_PLACE_SIZE];
};

/**
 * struct cumoor_stats_places - a second area, which is written under the first one's sequence
 * @devices: by logical index, the places with the largest totals, largest first
 *
 * It lies at CUMOOR_MMAP_PLACES, in the memfd too.
 */
struct cumoor_stats_places {
	struct cumoor_stats_place devices[CUMOOR_STATS_DEVICES][CUMOOR_STATS_PLACES];
};

#endif
