/* SPDX-License-Identifier: MIT */
/*
 * cumoor: a GPU job's memory, from disk to device. This header is the reference.
 *
 * Arguments The device or object comes first, a destination before its source, and the stream
 *           last but for the results. Sizes are bytes.
 * Errors    Calls return 0 or a negative errno, and cumoor_error() then says why. -EINVAL is a
 *           mistake in the call, -ENOMEM a limit or the machine, and -EIO the driver or the disk.
 *           The library never aborts or exits, and prints only a warning where it falls back to
 *           something slower.
 * Ownership Strings and arrays that you pass are copied, or not needed after the call. What a
 *           _create or _open call gives is yours to destroy, close or unref, and those that return
 *           nothing ignore NULL. Strings that you get are never yours to free.
 * Threads   Every call is thread-safe, needs no current CUDA context, and leaves the caller's as it
 *           was. In a child forked after first use calls return -ECHILD, except those that open
 *           a model, check its tensors or load slices with no device. Once exit() has begun to take
 *           the driver down, calls return -ESHUTDOWN.
 * Structs   One that may grow starts with struct_size. Set that to sizeof wherever you supply it,
 *           and zero what you do not use. The others never change. Where one has the name of the
 *           call that fills it, as with stat(2), C++ needs the word `struct` too.
 */
#ifndef CUMOOR_H
#define CUMOOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
extern "C" {
#endif

/*
 * A CUstream or cudaStream_t. NULL is the device's legacy default stream. "The work on" a stream is
 * what cuStreamSynchronize() would wait for.
 */
typedef struct CUstream_st *cumoor_stream;

#define CUMOOR_STREAM_LEGACY ((cumoor_stream)0x1)
#define CUMOOR_STREAM_PER_THREAD ((cumoor_stream)0x2)

/*
 * Every stream of the device and of its peers, for memory whose users you cannot name. Only
 * cumoor_free(), cumoor_use(), cumoor_sync(), cumoor_pool_destroy(), cumoor_import_close() and
 * cumoor_buffer_wrap() take it. The driver ruins captures when cumoor waits for it, so a program
 * that uses it announces them.
 */
#define CUMOOR_STREAM_ALL ((cumoor_stream)0x100)

struct cumoor_buffer;
struct cumoor_charge;
struct cumoor_device;
struct cumoor_graph;
struct cumoor_model;
struct cumoor_pool;
struct cumoor_request;
struct cumoor_tape;

/*
 * First steps
 */

/* The logical device @index. It lives as long as the process. -ENODEV if there is none. */
int cumoor_device_get(int index, struct cumoor_device **dev);

/*
 * A block of device memory, aligned to 256 bytes, for work queued on @s from now on. Size 0 gives
 * NULL. -ENOMEM if there is no room; the pool works as before afterwards.
 */
int cumoor_alloc(struct cumoor_device *dev, size_t size, cumoor_stream s, void **ptr);

/*
 * Free a block after the work queued on @s, without waiting for it. NULL does nothing. A double or
 * foreign free is -EINVAL. After any failure the block is still the caller's.
 */
int cumoor_free(struct cumoor_device *dev, void *ptr, cumoor_stream s);

/*
 * Free a block as PyTorch's and CuPy's allocators do. The stream that allocated it, which need no
 * longer exist, may have it again at once. It goes anywhere else only as with CUMOOR_STREAM_ALL,
 * and from now on so does all else that is freed on that stream.
 */
int cumoor_free_cached(struct cumoor_device *dev, void *ptr);

/*
 * Make the block's free also wait for @s, a stream of @dev. Call it after queuing the work. It
 * covers what is queued so far and, on an attached stream, everything up to the free. @ptr may
 * point anywhere into a block of any device, or into a pinned block.
 */
int cumoor_use(struct cumoor_device *dev, void *ptr, cumoor_stream s);

/*
 * Copy between any two of device, pinned and pageable memory, in order on @s. With pageable memory
 * the call waits for the work already on @s, and that memory is the caller's again on return.
 * Otherwise it only queues the copy, though from pinned to pinned memory the driver waits for it.
 * The ranges must not overlap. To capture a copy between cards, call cumoor_peer_enable() first.
 */
int cumoor_copy(struct cumoor_device *dev, void *dst, const void *src, size_t size,
		cumoor_stream s);

/*
 * Read @size bytes at @offset of @fd, after the work already on @s. Returns once the copies are
 * queued and @s waits for them; host memory has its bytes by then. -ENODATA if the file ends early.
 * Reads and writes take any device or host memory, and leave the descriptor's position and flags.
 */
int cumoor_read(struct cumoor_device *dev, void *dst, size_t size, int fd, uint64_t offset,
		cumoor_stream s);

/*
 * Write @size bytes to @offset of @fd, after the work already on @s. Returns when the file has
 * them. It does not fsync or truncate, and touches no byte outside its range.
 */
int cumoor_write(struct cumoor_device *dev, const void *src, size_t size, int fd, uint64_t offset,
		 cumoor_stream s);

/* Wait for the work queued on @s. */
int cumoor_sync(struct cumoor_device *dev, cumoor_stream s);

/* This thread's last failure, as a sentence. Valid until the thread's next call. */
const char *cumoor_error(void);

/*
 * Settings and facts
 */

const char *cumoor_version(void);

/*
 * Override the environment variable @name, such as "CUMOOR_POOL"; a NULL @value removes the
 * override. Settings are read at first use of the library, and after that this is -EBUSY.
 */
int cumoor_configure(const char *name, const char *value);

/* Read a size as people type it: "4096", "20G", "20 GiB", "20gb", "1.5T". All units are binary. */
int cumoor_size_parse(const char *text, uint64_t *bytes);

/* Write a size as messages do, "1.5 GiB", and return @text. */
#define CUMOOR_SIZE_TEXT 32
const char *cumoor_size_format(uint64_t bytes, char text[CUMOOR_SIZE_TEXT]);

/* Send warnings to @fn instead of standard error; NULL restores that. @fn must not call cumoor. */
void cumoor_log_set(void (*fn)(const char *message, void *data), void *data);

struct cumoor_system_info {
	size_t struct_size;
	const char *platform;	/* "cuda", "host", or a registered name */
	const char *io;		/* "uring" or "threads" */
	int uring_error;	/* why io_uring is refused, as a negative errno; or 0 */
	int devices;		/* logical devices */
	int nodes;		/* one more than the highest NUMA node */
	int cpus;		/* that affinity and the cgroup's quota allow */
	uint64_t memory_bytes;	/* that the machine and the cgroup allow */
	uint64_t memlock_bytes; /* RLIMIT_MEMLOCK; UINT64_MAX for none */
	bool huge_pages;	/* pinned pools get transparent huge pages */
	bool pinning;		/* false with CUMOOR_PINNING=off */
	bool module;		/* cumoor.ko is loaded */
	bool layer;		/* the layer of `cumoor run` has seen the program start CUDA */
};

/* Creates no CUDA context. */
int cumoor_system_info(struct cumoor_system_info *info);

struct cumoor_node_info {
	size_t struct_size;
	uint64_t memory_bytes;
	int cpus;    /* of this node that the process may use */
	bool usable; /* it has memory that the process may use */
};

int cumoor_node_info(int node, struct cumoor_node_info *info);

struct cumoor_device_info {
	size_t struct_size;
	char name[128];
	char pci[32];	       /* "0000:81:00.0", or empty */
	uint64_t memory_bytes; /* of the whole card */
	size_t granularity;    /* of physical pages; 0 without virtual memory management */
	int ordinal;	       /* the platform's own number for it */
	int node;	       /* NUMA node, or -1 if unknown */
	bool host_pages;       /* host pages can back its addresses */
	char uuid[40]; /* in hex, the same in all processes on the card or MIG slice; or empty */
};

/* Describe the logical device @index. Creates no CUDA context. */
int cumoor_device_info(int index, struct cumoor_device_info *info);

/* The driver's own count of the card's free bytes. */
int cumoor_device_available(struct cumoor_device *dev, uint64_t *bytes);

/*
 * Ranks
 *
 * The innermost launcher decides: torchrun, Open MPI, MPICH, PALS, jsrun, Flux or Slurm. A process
 * that none of them started is rank 0 of 1, and has every device.
 */

struct cumoor_rank_info {
	size_t struct_size;
	const char *launcher; /* "slurm", "torchrun"; "" for none */
	const char *job;      /* "" outside a job; it points into the environment */
	int rank;
	int ranks; /* 0 where the launcher does not say */
	int local_rank;
	int local_ranks; /* on this machine; 0 where the launcher does not say */
	int device;	 /* the first of its logical devices, or -1 if it has none */
	int devices;	 /* how many it has, from that one on */
	int node;	 /* the NUMA node nearest that device with memory it may use, or -1 */
};

/* The same with and without `cumoor run`. Creates no CUDA context, and binds nothing. */
int cumoor_rank_info(struct cumoor_rank_info *info);

/* What `cumoor run` does for a rank before it starts the program. The lists end with NULL. */
struct cumoor_plan {
	size_t struct_size;
	const struct cumoor_rank_info *rank; /* as the program will see it */
	const char *pci;		     /* of its first device, or empty */
	const char *cpus;		     /* to run on: "0-15,64-79" */
	const char *nodes;		     /* to prefer memory from; empty for no change */
	bool cpus_kept;			     /* the launcher has bound the rank already */
	const char *const *environment;	     /* "NAME=value", for the caller to export */
	const char *const *warnings;	     /* where it falls short, and why */
	int ledger;			     /* a descriptor for the program to inherit, or -1 */
};

/*
 * Plan from the environment, /proc and /sys, without loading the driver. This reads the settings.
 * -ENODEV if the devices cannot meet them, and -EINVAL if a launcher's variables are malformed.
 */
int cumoor_plan_create(struct cumoor_plan **plan);
void cumoor_plan_destroy(struct cumoor_plan *plan);

/*
 * Bind the calling thread, and so the threads and programs that it starts from now on. Those
 * inherit the ledger, through which they share the limits. Its descriptor outlasts the plan.
 */
int cumoor_plan_bind(const struct cumoor_plan *plan);

/*
 * Streams
 *
 * Any stream is safe to pass, and may be destroyed at any time. An attached stream is faster:
 * freeing on it records no event until another stream wants the memory. To attach is to promise to
 * detach before destroying the stream, and to announce every capture that it begins or joins. The
 * legacy stream is always attached; the per-thread stream cannot be.
 */

/* A new, unattached stream that does not synchronise with the legacy stream. */
int cumoor_stream_create(struct cumoor_device *dev, cumoor_stream *s);

/* Detach @s if need be, and destroy it. Its queued work still runs. */
int cumoor_stream_destroy(struct cumoor_device *dev, cumoor_stream s);

/* These nest: a stream stays attached until every attach has had its detach. */
int cumoor_stream_attach(struct cumoor_device *dev, cumoor_stream s);
int cumoor_stream_detach(struct cumoor_device *dev, cumoor_stream s);

/* Make later work on @s wait for the work queued so far on @other, a stream of @other_dev. */
int cumoor_stream_wait(struct cumoor_device *dev, cumoor_stream s, struct cumoor_device *other_dev,
		       cumoor_stream other);

/* Queue a host function, which holds up @s while it runs. It must not call cumoor or CUDA. */
int cumoor_stream_call(struct cumoor_device *dev, cumoor_stream s, void (*fn)(void *data),
		       void *data);

/*
 * Run @fn once @s has passed this point, without holding @s up. It runs inside the next
 * cumoor_sync() or cumoor_poll() on @dev, or in some later cumoor_alloc(), cumoor_free() or
 * cumoor_defer(): on that call's thread and with no lock held, so it may call cumoor and CUDA.
 */
int cumoor_defer(struct cumoor_device *dev, cumoor_stream s, void (*fn)(void *data), void *data);

/* Run the deferred functions that are due. */
int cumoor_poll(struct cumoor_device *dev);

/*
 * Pinned memory
 *
 * There is one pool for each NUMA node. Blocks are aligned to 256 bytes, work with every device,
 * and are not inherited by forked children unless they are shared.
 */

/*
 * A negative @node means the first usable node, and one without usable memory the nearest. -ENOMEM
 * past the pinned limit, and -EDQUOT past the job's budget.
 */
int cumoor_pinned_alloc(int node, size_t size, void **ptr);
int cumoor_pinned_alloc_near(struct cumoor_device *dev, size_t size, void **ptr);

/* A block that children forked later share, as with cuMemHostAlloc. It is slower to pin. */
int cumoor_pinned_alloc_shared(struct cumoor_device *dev, size_t size, void **ptr);

/* The block is reused only after its cumoor_copy() calls and its cumoor_use() streams. */
int cumoor_pinned_free(void *ptr);

/*
 * Pin the caller's own memory, so that copies of it are only queued and run at the link's speed.
 * Ranges may overlap: a byte stays pinned until the last range over it is unregistered. Unregister
 * the same range before freeing it; that waits for its cumoor_copy() calls. The thread's tag is
 * the pin's label in sysfs. Unregistering one of two overlapping ranges registers the rest anew,
 * so no copy or graph of the caller's own may be using that at the time.
 */
int cumoor_register(void *ptr, size_t size);
int cumoor_unregister(void *ptr, size_t size);

/*
 * Bound what all processes in a cgroup and below it may pin; past that, pinning is -EDQUOT. These
 * need the kernel module and CAP_SYS_ADMIN. @cgroup is a folder of cgroup v2, and the walk names
 * each from the root of the hierarchy.
 */
int cumoor_budget_set(const char *cgroup, uint64_t bytes);
int cumoor_budget_remove(const char *cgroup);
int cumoor_budgets_walk(int (*fn)(const char *cgroup, uint64_t limit, uint64_t used, void *data),
			void *data);

#define CUMOOR_BUDGET_LOWER_ONLY 0x1u /* a bound that is lower already stays */

/*
 * Likewise, bound what they hold on the card at a PCI address, or for a NULL @card on each card by
 * itself. Past that, allocating is -ENOMEM. The bound is the lower of @bytes and a @share of the
 * card's memory, from 0 to 1. To give only one, pass UINT64_MAX or 1 for the other.
 */
int cumoor_card_budget_set(const char *cgroup, const char *card, uint64_t bytes, double share,
			   unsigned int flags);
int cumoor_card_budget_remove(const char *cgroup, const char *card);

/* Read both from a size such as "20G", or a share such as "25%". */
int cumoor_card_budget_parse(const char *text, uint64_t *bytes, double *share);

/*
 * Limits, statistics and inspection
 *
 * In this section a NULL @dev means the pinned pools, taken together.
 */

/*
 * Bound the reserved bytes. Idle memory above the bound goes back; live blocks stay. This lifts
 * neither a budget nor the limit that the processes of a `cumoor run` share.
 */
int cumoor_limit_set(struct cumoor_device *dev, uint64_t bytes);

/*
 * Take memory from the driver now, so that a block of @bytes is ready. No other process gets it,
 * until this one trims or limits the pool below that. Not for a NULL @dev.
 */
int cumoor_reserve(struct cumoor_device *dev, size_t bytes);

/* Give idle memory back until at most @keep bytes are reserved. Waits for pending frees. */
int cumoor_trim(struct cumoor_device *dev, uint64_t keep);

/*
 * Have the process @pid give back its idle device memory, and set @bytes to how much that was.
 * -EPERM unless it is this user's or this is root, and -ETIMEDOUT if it is stopped.
 */
int cumoor_process_trim(int pid, uint64_t *bytes);

/*
 * Call @fn, with no lock held, before an allocation of @size fails. If it freed something it
 * returns true, and the allocation is tried again. A NULL @fn removes it.
 */
int cumoor_pressure_set(struct cumoor_device *dev, bool (*fn)(size_t size, void *data), void *data);

enum cumoor_direction {
	CUMOOR_HOST_TO_DEVICE,
	CUMOOR_DEVICE_TO_HOST,
	CUMOOR_PEER_TO_DEVICE,
	CUMOOR_FILE_TO_DEVICE,
	CUMOOR_DEVICE_TO_FILE,
	CUMOOR_FILE_TO_HOST,
	CUMOOR_HOST_TO_FILE,
	CUMOOR_DIRECTIONS
};

/* Transfers that have ended, and the time that they took. Bytes for each ns is their GB/s. */
struct cumoor_traffic {
	uint64_t bytes;
	uint64_t ns;
};

/* What all of a job's processes on one machine have done, whether or not they are still alive. */
struct cumoor_record {
	size_t struct_size;
	uint64_t peak_device_bytes; /* on all cards together */
	uint64_t peak_pinned_bytes;
	uint64_t device_refusals; /* requests that failed for want of room */
	uint64_t pinned_refusals;
	uint64_t moved_bytes[CUMOOR_DIRECTIONS];
	uint32_t processes; /* that have used the library; only cumoor_plan_record() counts them */
	uint32_t exited;    /* those of them that have called exit() */
};

/* Of the programs that were started under @plan. -ENOENT if it has no ledger. */
int cumoor_plan_record(const struct cumoor_plan *plan, struct cumoor_record *record);

/*
 * The kernel module's record of a cgroup and those below it. The first call begins it, and it lasts
 * as long as the cgroup. This needs what cumoor_budget_set() does.
 */
int cumoor_job_record(const char *cgroup, struct cumoor_record *record);

struct cumoor_stats {
	size_t struct_size;
	uint64_t used_bytes; /* in live blocks, each rounded up to 256 */
	uint64_t peak_used_bytes;
	uint64_t reserved_bytes; /* held from the driver; what the limit bounds */
	uint64_t peak_reserved_bytes;
	uint64_t pending_bytes;	 /* freed, but waiting for another stream, a request or a graph */
	uint64_t overflow_bytes; /* host memory behind device addresses */
	uint64_t limit_bytes;
	uint64_t blocks;       /* live */
	uint64_t allocations;  /* ever */
	uint64_t failures;     /* allocations that found no room */
	uint64_t pages_moved;  /* to another address */
	uint64_t driver_calls; /* that make, map, unmap or release memory */
	/* Staged transfers and buffers' moves. The pinned pools have those that no device is in. */
	struct cumoor_traffic traffic[CUMOOR_DIRECTIONS];
	/* What other allocators have charged. It is in none of the figures above. */
	uint64_t outside_used_bytes;
	uint64_t outside_reserved_bytes;
	uint64_t managed_bytes;
	/* The pages that a resume needs, and where their contents are. They are not reserved. */
	uint64_t suspended_bytes;
	uint64_t suspended_host_bytes;
	uint64_t suspended_disk_bytes;
};

int cumoor_stats_get(struct cumoor_device *dev, struct cumoor_stats *stats);
int cumoor_peaks_reset(struct cumoor_device *dev);

/*
 * Tag this thread's allocations from now on; NULL or "" stops. A process can have 1,023 different
 * tags of up to 63 bytes.
 */
int cumoor_tag_set(const char *tag);

/*
 * A block of 1 MiB or more also has a place: the line of Python, or else the function, that
 * allocated it. This is the place that the caller's block would have, such as "train.py:42 (step)"
 * or "grow+0x2a (solver)". It is valid for good, and "" if it is not known or places are off.
 */
const char *cumoor_place_get(void);

/*
 * Give this thread's blocks @place from now on, as when it works for another thread; NULL or ""
 * stops. Only the end of a text of over 127 bytes is kept.
 */
int cumoor_place_set(const char *place);

struct cumoor_block {
	size_t struct_size;
	void *ptr;
	size_t size;		   /* as asked for */
	const char *tag;	   /* "" for none; valid for good */
	struct cumoor_device *dev; /* NULL for pinned memory */
	struct cumoor_pool *pool;  /* NULL unless it is from a sub-pool that still exists */
	int node;		   /* of pinned memory, else -1 */
	void *region;		   /* the plain or pinned region that holds it, else NULL */
	const char *place;	   /* "" for none; valid for good */
};

/* The live block, of any device or pinned, that holds @ptr. -ENOENT if there is none. */
int cumoor_block_find(const void *ptr, struct cumoor_block *block);

/*
 * Call @fn on a snapshot of the live blocks, or of the totals by tag, largest first. No lock is
 * held. A non-zero result ends the walk and is returned.
 */
int cumoor_blocks_walk(struct cumoor_device *dev,
		       int (*fn)(const struct cumoor_block *block, void *data), void *data);
int cumoor_tags_walk(struct cumoor_device *dev,
		     int (*fn)(const char *tag, uint64_t bytes, uint64_t blocks, void *data),
		     void *data);

/* Log the live blocks by tag and by place. -EBUSY if there are any. */
int cumoor_leaks_report(struct cumoor_device *dev);

struct cumoor_region {
	size_t struct_size;
	void *ptr;
	size_t size;
	int node;    /* of host memory, else -1 */
	bool mapped; /* true after it is mapped, false before it is unmapped */
};

/*
 * Tell @fn about each page or region, to register it with a network card for example. Adding
 * reports what is mapped already, and removing reports all of that as going. @fn runs with the
 * pool locked. It must not call cumoor, nor wait for a thread that does. Under the layer, any
 * call of CUDA or NVML may wait for @fn. Pointer queries and ibv_reg_mr() do so only during a
 * recall, and from the start of a suspend to the end of its resume.
 */
typedef void (*cumoor_hook_fn)(const struct cumoor_region *region, void *data);
int cumoor_hook_add(struct cumoor_device *dev, cumoor_hook_fn fn, void *data);
int cumoor_hook_remove(struct cumoor_device *dev, cumoor_hook_fn fn, void *data);

/*
 * Sub-pools and CUDA graphs
 *
 * A sub-pool has its own addresses and shares its device's limit. cumoor_free() frees its blocks.
 */

#define CUMOOR_POOL_PLAIN 0x1u /* cuMemAlloc regions, which classic CUDA IPC needs */
#define CUMOOR_POOL_FIXED 0x2u /* its pages never move */
#define CUMOOR_POOL_MIXED 0x4u /* it serves other work beside captures, unordered with replays */
#define CUMOOR_POOL_EXACT 0x8u /* each block is one cuMemAlloc of just its size; no captures */

int cumoor_pool_create(struct cumoor_device *dev, unsigned int flags, struct cumoor_pool **pool);

/* Once a capture has allocated from @pool, others get -EBUSY unless it is CUMOOR_POOL_MIXED. */
int cumoor_pool_alloc(struct cumoor_pool *pool, size_t size, cumoor_stream s, void **ptr);

/*
 * Make freed memory of a graph's @pool a live block again, with its contents, to keep what a replay
 * has written there. It waits for that memory's frees. -EBUSY if a live block has any of it.
 */
int cumoor_pool_restore(struct cumoor_pool *pool, void *ptr, size_t size, cumoor_stream s);

/*
 * Give the memory back after the work on @s. Live blocks stay valid until they are freed. Any later
 * call with @pool is -EINVAL.
 */
int cumoor_pool_destroy(struct cumoor_pool *pool, cumoor_stream s);

/*
 * Whatever a capture allocates, frees or uses stays its graph's until the capture's sub-pool is
 * destroyed. Staged transfers, cumoor_sync() and cumoor_defer() are -ENOTSUP during a capture.
 *
 * Announce a capture before it begins on @s, and again after it has ended. Graphs that never run
 * at the same time may share @pool.
 */
int cumoor_capture_begin(struct cumoor_device *dev, cumoor_stream s, struct cumoor_pool *pool);
int cumoor_capture_end(struct cumoor_device *dev, cumoor_stream s);

/*
 * The sub-pool of the capture that @s is in. A capture of unattached streams need not be
 * announced; it then gets a sub-pool of its own, which the caller destroys. Ask for that as the
 * capture begins: one that is ruined no longer says which it is, and this is then -ENOTSUP.
 */
int cumoor_capture_pool(struct cumoor_device *dev, cumoor_stream s, struct cumoor_pool **pool);

/*
 * Report a @change in the number of captures under way: 1 before one begins, and -1 after it has
 * ended. To call this, even with 0, is to promise to report every capture of the process.
 */
void cumoor_captures_report(int change);

/*
 * Sharing
 */

/* Let @peer's kernels reach @dev's blocks, now and later. -ENOTSUP if the cards cannot. */
int cumoor_peer_enable(struct cumoor_device *dev, struct cumoor_device *peer);

/* Where a block lies in its exported pages. Plain data, to be sent along with the descriptors. */
struct cumoor_export {
	uint64_t pages;
	uint64_t page_size;
	uint64_t offset;
	uint64_t size;
};

/*
 * Export the pages under a block as one descriptor each, which the caller closes. If @max_fds is
 * too few it only fills @layout, and returns -ERANGE. These pages never move again. The importer
 * can reach other blocks on them, and must be done before the block is freed.
 */
int cumoor_export(struct cumoor_device *dev, void *ptr, struct cumoor_export *layout, int *fds,
		  size_t max_fds);

/* Map an exported block. Unmapping waits for the work on @s. */
int cumoor_import(struct cumoor_device *dev, const struct cumoor_export *layout, const int *fds,
		  void **ptr);
int cumoor_import_close(struct cumoor_device *dev, void *ptr, cumoor_stream s);

/*
 * Say that a peer or a network card will reach the block that starts at @ptr, so that its pages
 * never move again. @id stands for its address, size and pages together: a mapping that was made
 * for one id is good for any later block with the same. -ENOTSUP if it cannot be exported.
 */
int cumoor_block_expose(struct cumoor_device *dev, void *ptr, uint64_t *id);

/*
 * Suspending
 *
 * A suspended block keeps its address, but no work may touch it until it is resumed. It may be
 * freed, and new blocks are not suspended. A NULL @tag means all blocks, and graphs' memory too;
 * "" means those with no tag. A tag that has never been set is -ENOENT. A NULL @dev means every
 * device that has a pool.
 */

#define CUMOOR_SUSPEND_DISCARD 0x1u /* the contents are undefined after the resume */

/*
 * Wait for the device's queued work, move the blocks' contents to host memory or CUMOOR_SPILL_DIR,
 * and give back their pages and the idle ones. A page that also has a running block stays, and
 * blocks that are suspended already stay as they are. A failure suspends nothing: it is -EBUSY in
 * a capture or for memory that others can reach, -ENOTSUP for a plain region, and -ENOMEM or
 * -ENOSPC if the contents have no room.
 */
int cumoor_suspend(struct cumoor_device *dev, const char *tag, unsigned int flags);

/*
 * Bring the blocks back, or after a failure none of them. -ENOMEM if the device still has no room
 * after @wait_ns; UINT64_MAX waits for good.
 */
int cumoor_resume(struct cumoor_device *dev, const char *tag, uint64_t wait_ns);

/*
 * Move overflow pages onto the device, as far as it has room, and set @bytes to how much that was.
 * Outside `cumoor run`, no other thread may queue work meanwhile.
 */
int cumoor_overflow_recall(struct cumoor_device *dev, uint64_t *bytes);

/*
 * Suspend @count processes from outside, as `cumoor suspend` does: all of them or, after a failure,
 * none. Their queued work has @timeout_ns to finish, or it is -ETIMEDOUT. @bytes, unless it is
 * NULL, gets what each has moved. -EPERM unless they are this user's or this is root.
 */
int cumoor_processes_suspend(const int *pids, size_t count, uint64_t timeout_ns, uint64_t *bytes);

/* Resume them all, or none. -ENOMEM if there is still no room after @wait_ns. */
int cumoor_processes_resume(const int *pids, size_t count, uint64_t wait_ns, uint64_t *bytes);

/*
 * Other allocators
 *
 * A charge counts and bounds memory that you take from the driver yourself, together with the
 * pools. Under `cumoor run` the layer does that for you. An @ordinal is CUDA's number for a card.
 * These create no context, and leave the settings open.
 */

enum cumoor_charge_kind {
	CUMOOR_CHARGE_DEVICE,
	CUMOOR_CHARGE_PINNED,  /* also against the job's budget; the ordinal is ignored */
	CUMOOR_CHARGE_MANAGED, /* shown apart, and never refused */
};

/*
 * Set @bytes aside before asking the driver for them; they get room as a block would. -ENOMEM
 * only past a limit that somebody set, and -EDQUOT past the budget. The charge has the thread's
 * tag, or else @tag.
 */
int cumoor_charge_create(enum cumoor_charge_kind kind, int ordinal, const char *tag, uint64_t bytes,
			 struct cumoor_charge **charge);

/*
 * Say what it stands for now: @reserved bytes of the driver's, and a block of @used bytes, which
 * may lie in another charge's. Growth past a limit is counted all the same, and is -ENOMEM or
 * -EDQUOT. Calls on one charge must not overlap.
 */
int cumoor_charge_set(struct cumoor_charge *charge, uint64_t used, uint64_t reserved);
void cumoor_charge_destroy(struct cumoor_charge *charge);

/*
 * Asynchronous reads and writes
 */

struct cumoor_segment {
	void *ptr;
	size_t size;
	uint64_t offset;
	int fd;
};

/*
 * Start reading @segments, in any order, after the work already on @s. Neighbours in a file are
 * read together. The array is copied; the descriptors must stay open until the request is done.
 * Pool blocks that it writes to may be freed meanwhile, and are not reused until then.
 *
 * A request orders nothing until it is waited for. End each with exactly one wait or cancel.
 */
int cumoor_read_async(struct cumoor_device *dev, const struct cumoor_segment *segments,
		      size_t count, cumoor_stream s, struct cumoor_request **request);

/* The same for writing. The memory must not change until the request is done. */
int cumoor_write_async(struct cumoor_device *dev, const struct cumoor_segment *segments,
		       size_t count, cumoor_stream s, struct cumoor_request **request);

/* -EINPROGRESS, or the request's result. @bytes, if not NULL, gets the bytes moved so far. */
int cumoor_request_poll(struct cumoor_request *request, uint64_t *bytes);

/* Wait until the copies are queued, make @s wait for them, and return the request's result. */
int cumoor_request_wait(struct cumoor_request *request, cumoor_stream s);

/*
 * Stop it. On return nothing more is written, and the destination holds any part of the data. For
 * a save, -EALREADY means that the new checkpoint had taken effect.
 */
int cumoor_request_cancel(struct cumoor_request *request);

/*
 * safetensors models
 */

/* Owned by its model. */
struct cumoor_tensor {
	size_t struct_size;
	const char *name;
	const char *dtype; /* as the file spells it: "BF16", "F8_E4M3" */
	const uint64_t *shape;
	size_t dims;
	unsigned int bits; /* of one element */
	int fd;		   /* of its file */
	const char *file;
	uint64_t offset; /* in its file */
	uint64_t bytes;
	size_t slices; /* that it is stored as. Unless 0, fd is -1 and only loads can read it */
	const char *unchecked; /* why loads cannot check it for damage; NULL if they do */
};

/*
 * Open and check a .safetensors file, a .safetensors.index.json or a model's folder. This reads
 * headers and a few pages, and needs no device. -ENOENT means that there is no model. One that has
 * lost a shard or the end of a file is -ENODATA, a malformed one -EINVAL, and one whose header does
 * not match its checksum -EBADMSG.
 */
int cumoor_model_open(const char *path, struct cumoor_model **model);
void cumoor_model_close(struct cumoor_model *model);

/* Tensors are numbered in the order of their files and offsets. NULL past the end. */
size_t cumoor_model_count(const struct cumoor_model *model);
const struct cumoor_tensor *cumoor_model_tensor(const struct cumoor_model *model, size_t index);

/* -ENOENT if there is no such tensor. */
int cumoor_model_find(const struct cumoor_model *model, const char *name,
		      const struct cumoor_tensor **tensor);

/* The @index-th entry of the first file's __metadata__. -ENOENT past the end. */
int cumoor_model_metadata(const struct cumoor_model *model, size_t index, const char **key,
			  const char **value);

/*
 * -ESTALE if the tensor's file has been rewritten since its model was opened. cumoor_load() asks
 * this itself. Call it after reading from the tensor's descriptor in any other way.
 */
int cumoor_tensor_check_stale(const struct cumoor_tensor *tensor);

/*
 * Read the tensor, and compare it with its checksums: -EBADMSG if it is damaged, and 0 if it has
 * none. Loads do this by themselves, so it is for those who read or map its descriptor.
 */
int cumoor_tensor_verify(const struct cumoor_tensor *tensor);

/* One tensor to load. With all but @tensor zeroed, the whole of it goes into a new block. */
struct cumoor_part {
	const struct cumoor_tensor *tensor;
	void *ptr;    /* device memory; NULL to get a new block, for cumoor_free() */
	size_t bytes; /* set by cumoor_part_shard() and by the load */
	bool sliced;  /* take only [start, start + count) along dim, packed densely */
	unsigned int dim;
	uint64_t start;
	uint64_t count;
};

/* Slice @part to @rank's share along @dim. Where it divides unevenly, low ranks get one more. */
int cumoor_part_shard(struct cumoor_part *part, unsigned int dim, unsigned int rank,
		      unsigned int ranks);

/* Called on the loading thread about 20 times a second. Return false to end with -ECANCELED. */
typedef bool (*cumoor_progress_fn)(uint64_t done, uint64_t total, void *data);

/*
 * Load @parts, whose models are open, in order on @s like cumoor_read(). An empty part gets no
 * block. -ESTALE if a file has been rewritten since it was opened, and -EBADMSG if what was read
 * does not match its checksums. On failure nothing stays allocated. @progress may be NULL.
 */
int cumoor_load(struct cumoor_device *dev, struct cumoor_part *parts, size_t count,
		cumoor_progress_fn progress, void *data, cumoor_stream s);

/*
 * Saving
 *
 * A save is atomic and durable. Whatever goes wrong, and whenever the process dies, the path holds
 * either the previous checkpoint or the new one, whole. Its files record checksums.
 */

/* One dense tensor, in the memory of any device or of the host. */
struct cumoor_entry {
	const char *name;
	const char *dtype; /* as safetensors spells it, or "C128" */
	const uint64_t *shape;
	size_t dims;
	const void *ptr;
};

/* With shard_bytes or ranks set, the path is a folder of shards and their index; else one file. */
struct cumoor_save_options {
	size_t struct_size;
	const char *const *metadata; /* key, value, key, value, NULL */
	uint64_t shard_bytes;	     /* start another shard rather than exceed this */
	unsigned int rank;
	unsigned int ranks; /* if set, nothing takes effect until cumoor_save_commit() */
	const char *stamp;  /* with ranks: what they all call this save, such as its step */
	cumoor_progress_fn progress; /* called only on the caller's thread, during the call */
	void *data;
};

/*
 * Save @entries as they are after the work already on @s. @options may be NULL, and so may @dev if
 * all of them are in host memory.
 */
int cumoor_save(struct cumoor_device *dev, const char *path, const struct cumoor_entry *entries,
		size_t count, const struct cumoor_save_options *options, cumoor_stream s);

/*
 * Save in the background. This queues copies to pinned memory on @s, and later work on @s may
 * change or free the tensors. Those in host memory are copied, and what the pinned limit has no
 * room for is written, before it returns. The request ends when the checkpoint is durable;
 * cancelling it keeps the previous one. exit() waits for it.
 */
int cumoor_save_async(struct cumoor_device *dev, const char *path,
		      const struct cumoor_entry *entries, size_t count,
		      const struct cumoor_save_options *options, cumoor_stream s,
		      struct cumoor_request **request);

/* Once all @ranks have saved under @stamp, make their shards the folder's checkpoint. */
int cumoor_save_commit(const char *folder, const char *stamp, unsigned int ranks);

/*
 * A box of an array, and the memory that has its elements or is to get them: any device's, the
 * host's, or a buffer. With @start, @count and @strides NULL it is the whole array, dense.
 */
struct cumoor_slice {
	const char *name;
	const char *dtype;     /* as safetensors spells it, or "C128" */
	const uint64_t *shape; /* of the whole array */
	size_t dims;
	const uint64_t *start;	 /* of the box, in each dimension; NULL for zeros */
	const uint64_t *count;	 /* likewise; NULL for all from there on */
	const uint64_t *strides; /* of the memory, in elements; NULL if the box is dense there */
	void *ptr;		 /* to the box's first element; ignored if it is empty */
	struct cumoor_buffer *buffer; /* instead of @ptr */
	size_t offset;		      /* of that element in @buffer */
};

/*
 * Save as cumoor_save() and cumoor_save_async() do. A rank may have any number of an array's
 * slices, and empty ones. Those of all ranks must cover it exactly once, or the commit is -EINVAL.
 * Buffers are acquired one at a time, and a file that has any is written before either call
 * returns.
 */
int cumoor_save_slices(struct cumoor_device *dev, const char *path,
		       const struct cumoor_slice *slices, size_t count,
		       const struct cumoor_save_options *options, cumoor_stream s);
int cumoor_save_slices_async(struct cumoor_device *dev, const char *path,
			     const struct cumoor_slice *slices, size_t count,
			     const struct cumoor_save_options *options, cumoor_stream s,
			     struct cumoor_request **request);

/*
 * Fill @slices from @model, however it was sliced when it was saved, in order on @s like
 * cumoor_load(). -ENOENT if it has no such array, and -EINVAL if the dtype or shape differs. @dev
 * may be NULL if all are in host memory.
 */
int cumoor_load_slices(struct cumoor_device *dev, const struct cumoor_model *model,
		       const struct cumoor_slice *slices, size_t count, cumoor_progress_fn progress,
		       void *data, cumoor_stream s);

/*
 * Buffers
 *
 * A buffer is bytes that move to wherever they are acquired. In this section a NULL @dev means the
 * host, and its stream is ignored. Memory is allocated at first use. When a device or the pinned
 * pools run out, buffers that nobody has acquired make room. Acquiring in a capture is -ENOTSUP.
 */

/* A new buffer has one reference. This one has no contents until it is written. */
int cumoor_buffer_create(size_t size, struct cumoor_buffer **buffer);

/*
 * The caller's own memory on @dev, as it is after the work on @s, becomes the buffer's copy there.
 * To have it back, acquire it there with CUMOOR_READ_WRITE, release it, and drop the buffer.
 */
int cumoor_buffer_wrap(struct cumoor_device *dev, void *ptr, size_t size, cumoor_stream s,
		       struct cumoor_buffer **buffer);

/*
 * These are filled when they are needed, and again whenever they were dropped to make room. So
 * until the buffer is first written, its source must stay open and give the same bytes. Writing
 * never changes the source. @fill gets host memory, and cannot acquire buffers.
 */
int cumoor_buffer_from_file(int fd, uint64_t offset, size_t size, struct cumoor_buffer **buffer);
int cumoor_buffer_from_tensor(const struct cumoor_tensor *tensor, struct cumoor_buffer **buffer);
int cumoor_buffer_from_callback(size_t size, int (*fill)(void *dst, size_t size, void *data),
				void *data, struct cumoor_buffer **buffer);

/* The last drop frees the memory after the work that uses it, without waiting. NULL is ignored. */
struct cumoor_buffer *cumoor_buffer_ref(struct cumoor_buffer *buffer);
void cumoor_buffer_unref(struct cumoor_buffer *buffer);

/* While it is constant, writing is -EROFS, and each device that reads it keeps its own copy. */
int cumoor_buffer_set_constant(struct cumoor_buffer *buffer, bool constant);

/* Forget the contents, and free their memory without waiting. -EBUSY while it is acquired. */
int cumoor_buffer_discard(struct cumoor_buffer *buffer);

struct cumoor_buffer_info {
	size_t struct_size;
	size_t size;
	uint64_t devices; /* a bit for each that has the contents, or has them on the way */
	bool host;	  /* likewise */
	bool stored;	  /* its source or the spill file has them */
	bool constant;
};

int cumoor_buffer_info(struct cumoor_buffer *buffer, struct cumoor_buffer_info *info);

enum cumoor_mode {
	CUMOOR_READ = 1,       /* -ENODATA if it has no contents */
	CUMOOR_WRITE = 2,      /* any part; the rest is kept, or is zero if it had no contents */
	CUMOOR_READ_WRITE = 3, /* -ENODATA likewise */
	CUMOOR_OVERWRITE = 6,  /* every byte, so nothing is moved */
};

struct cumoor_access {
	struct cumoor_buffer *buffer;
	enum cumoor_mode mode;
	void *ptr; /* set by the acquire, and good until the release */
};

/*
 * Acquire buffers for work on @s, all of them or none. That work comes after each buffer's last
 * write and, if it writes, after every earlier reader. A buffer may be named twice.
 *
 * The calling thread waits only for data that it asks for on the host; for files, fill functions
 * and pageable memory; for room that queuing work cannot make; and for a conflicting acquire to be
 * released: -EDEADLK if that was its own. Threads that acquire all they need in one call cannot
 * deadlock.
 */
int cumoor_acquire(struct cumoor_device *dev, struct cumoor_access *accesses, size_t count,
		   cumoor_stream s);

/* After queuing the work, with the arguments of the acquire. */
int cumoor_release(struct cumoor_device *dev, const struct cumoor_access *accesses, size_t count,
		   cumoor_stream s);

/* Start moving the contents to @dev, beside the work of every stream, unless the buffer is busy. */
int cumoor_prefetch(struct cumoor_device *dev, struct cumoor_buffer *buffer);

/*
 * The same, into memory that a block for @s would get, and so after the work now on @s. On a full
 * device that keeps @s from waiting for memory that the move has taken.
 */
int cumoor_prefetch_after(struct cumoor_device *dev, struct cumoor_buffer *buffer, cumoor_stream s);

/*
 * Evict it from @dev now, as if its room were needed. -EBUSY while it is acquired there, or
 * anywhere for writing, or a frozen graph uses it there; and -EINVAL for wrapped memory.
 */
int cumoor_evict(struct cumoor_device *dev, struct cumoor_buffer *buffer);

/*
 * Evict @spent and prefetch @buffer, on a device. If they are of one size the memory passes from
 * one to the other, so that a stream of buffers takes turns in a few slots and leaves the pool
 * alone.
 */
int cumoor_prefetch_over(struct cumoor_device *dev, struct cumoor_buffer *buffer,
			 struct cumoor_buffer *spent);

/*
 * Move the contents out of the memory that was wrapped on @dev, unless they are elsewhere too. That
 * memory is the caller's again for work on @s from now on. -EBUSY as for cumoor_evict().
 */
int cumoor_buffer_unwrap(struct cumoor_device *dev, struct cumoor_buffer *buffer, cumoor_stream s);

#define CUMOOR_NEVER UINT64_MAX

/*
 * Say @when it is next needed, on a clock of your own from 1 up to 2^62; 0 takes that back. Of such
 * buffers the one due latest is evicted first, but after all others. CUMOOR_NEVER goes before all.
 */
int cumoor_buffer_expect(struct cumoor_buffer *buffer, uint64_t when);

/*
 * Task graphs
 *
 * Tasks name the buffers that they use, and a run gives the result of running them in the order in
 * which they were added. A graph holds a reference to each of its buffers. Calls on one graph take
 * turns; from inside one of its own tasks they are -EDEADLK.
 */

int cumoor_graph_create(struct cumoor_graph **graph);

/* Work that its runs have queued goes on. NULL is ignored. */
void cumoor_graph_destroy(struct cumoor_graph *graph);

/* A buffer of the graph's own. Each run frees it at its last use; all other buffers are kept. */
int cumoor_graph_add_temporary(struct cumoor_graph *graph, size_t size,
			       struct cumoor_buffer **buffer);

/*
 * A sparse value: temporary @values for the @rows that a kept buffer lists. A task that names
 * @values also gets @rows as the access that follows, in the same mode but never overwritten.
 */
int cumoor_graph_add_sparse(struct cumoor_graph *graph, struct cumoor_buffer *rows, size_t size,
			    struct cumoor_buffer **values);

/*
 * Queue the task's work on @s, and return 0 or a negative errno. @accesses are the task's,
 * acquired. It is called by the thread that runs or freezes the graph, with the device's context
 * current. A host task gets no stream, and does its work before it returns.
 */
typedef int (*cumoor_task_fn)(const struct cumoor_access *accesses, cumoor_stream s, void *data);

struct cumoor_task {
	size_t struct_size;
	const char *name;
	struct cumoor_device *dev; /* NULL for a host task */
	cumoor_task_fn fn;
	void *data;
	const struct cumoor_access *accesses;
	size_t count;
};

/* The name and the accesses are copied. Tasks are numbered from 0; @id may be NULL. */
int cumoor_graph_add(struct cumoor_graph *graph, const struct cumoor_task *task, size_t *id);

/* File tasks: fill all of @buffer on @dev from @fd, or write all of it there. */
int cumoor_graph_add_read(struct cumoor_graph *graph, const char *name, struct cumoor_device *dev,
			  struct cumoor_buffer *buffer, int fd, uint64_t offset, size_t *id);
int cumoor_graph_add_write(struct cumoor_graph *graph, const char *name, struct cumoor_device *dev,
			   struct cumoor_buffer *buffer, int fd, uint64_t offset, size_t *id);

/* Order two tasks that no buffer orders, such as a write and a read of one file. */
int cumoor_graph_add_edge(struct cumoor_graph *graph, size_t before, size_t after);

/*
 * Run the graph after the work on @s and after its own last run, and make @s wait for it. This
 * returns once device tasks are queued and all others are done; with a NULL @dev, once all are.
 *
 * A cycle (-ELOOP), a read of something never written (-ENODATA) and a task too large for the limit
 * (-ENOMEM) are found before anything runs. A task that fails stops only those that depend on it;
 * the result is then the first such error. Messages name the task, and the graph can run again.
 */
int cumoor_graph_run(struct cumoor_graph *graph, struct cumoor_device *dev, cumoor_stream s);

/*
 * Record the tasks as a CUDA graph, so that each later run is one launch. This calls each task's
 * function once, on a stream that captures, and runs no work. Runs repeat what the functions queued
 * and do not call them; to record them anew, freeze again. Until the thaw, the temporaries and the
 * kept buffers hold their memory on the device, and changing the graph is -EBUSY. Between runs,
 * kept buffers may still be acquired anywhere, or discarded.
 *
 * A failure names the task, and leaves the graph unfrozen. It is -ENOTSUP for a host or file task,
 * a second device or a call that a capture does not allow, and -ENOMEM if the buffers do not fit.
 */
int cumoor_graph_freeze(struct cumoor_graph *graph);

/* Undo a freeze, if there was one. Work that its runs have queued goes on. */
int cumoor_graph_thaw(struct cumoor_graph *graph);

/* All but the first are switches. The CUMOOR_GRAPH_* settings give the defaults. */
enum cumoor_graph_option {
	CUMOOR_GRAPH_STREAMS,	/* for each device, from 1 to 32 */
	CUMOOR_GRAPH_SKIP_BUSY, /* give a chain the next idle stream, not simply the next */
	CUMOOR_GRAPH_DEBUG,	/* wait after each chain, so that a fault names its task */
	CUMOOR_GRAPH_NVTX,	/* ranges for each task's wait, run and record */
	CUMOOR_GRAPH_TIMING,	/* for cumoor_graph_timing() and cumoor_graph_trace() */
	CUMOOR_GRAPH_LRU,	/* evict by past uses, as outside a graph, not by the next */
};

int cumoor_graph_set(struct cumoor_graph *graph, enum cumoor_graph_option option,
		     unsigned int value);

struct cumoor_timing {
	size_t struct_size;
	uint64_t start_ns; /* when its stream got to it, from the start of the run */
	uint64_t wait_ns;  /* for its parents and its data */
	uint64_t run_ns;
	int stream; /* of its device's, or -1 on the host */
};

/* Of the last run, which these wait for. -ENODATA if that was not timed or did not run the task. */
int cumoor_graph_timing(struct cumoor_graph *graph, size_t id, struct cumoor_timing *timing);

/* Write all of its timings as a Chrome trace, which Perfetto opens. */
int cumoor_graph_trace(struct cumoor_graph *graph, const char *path);

/*
 * The backward pass
 *
 * A tape records forward operations, and runs their backward functions as a graph. A gradient has
 * the size and type of its value. Calls on one tape take turns, as on a graph.
 */

enum cumoor_float {
	CUMOOR_F32,
	CUMOOR_F64,
	CUMOOR_F16,
	CUMOOR_BF16,
};

struct cumoor_value {
	struct cumoor_buffer *buffer;
	enum cumoor_float type;
};

int cumoor_tape_create(struct cumoor_tape **tape);
void cumoor_tape_destroy(struct cumoor_tape *tape);

/* A value whose gradient is wanted. */
struct cumoor_leaf {
	size_t struct_size;
	struct cumoor_value value;
	struct cumoor_buffer *gradient; /* each pass adds to it; discard it to start anew */
	struct cumoor_device *dev;	/* where that is summed, and the hook runs */
	cumoor_task_fn hook;		/* may be NULL; it gets the gradient to read and write */
	void *data;
};

/*
 * Add it before recording its uses. In every pass each hook fires once, when its gradient is whole
 * (zeros if nothing reached it), and in the reverse of the order of these calls.
 */
int cumoor_tape_add_leaf(struct cumoor_tape *tape, const struct cumoor_leaf *leaf);

/* What a backward function gets, in the order of its operation's lists. */
struct cumoor_gradients {
	size_t struct_size;
	void *const *inputs;	    /* to overwrite; NULL for those that nobody wants */
	const void *const *outputs; /* zeros for those that the root does not depend on */
	const void *const *saved;
};

struct cumoor_operation {
	size_t struct_size;
	const char *name;
	struct cumoor_device *dev; /* NULL for the host */
	int (*backward)(const struct cumoor_gradients *gradients, cumoor_stream s, void *data);
	void *data;
	const struct cumoor_value *inputs;
	size_t input_count;
	const struct cumoor_value *outputs; /* in place, an input that was acquired to write once */
	size_t output_count;
	struct cumoor_buffer *const *saved; /* the tape takes a reference to each */
	size_t saved_count;
};

/* Record an operation once its forward work is queued. The name and the lists are copied. */
int cumoor_tape_record(struct cumoor_tape *tape, const struct cumoor_operation *operation);

/* To operations that are recorded from now on, @buffer's present value is a constant. */
int cumoor_tape_stop(struct cumoor_tape *tape, struct cumoor_buffer *buffer);

#define CUMOOR_RETAIN 0x1u /* keep the tape and its saved buffers for another pass */

/*
 * Run the backward pass from @root, as cumoor_graph_run() would. A NULL @gradient is all ones.
 * Unless the tape is retained, it drops each saved buffer at its last use, and is -EBADF from then
 * on. -ESTALE, before anything runs, if a saved buffer has been written since it was saved.
 */
int cumoor_backward(struct cumoor_tape *tape, struct cumoor_buffer *root,
		    struct cumoor_buffer *gradient, unsigned int flags, struct cumoor_device *dev,
		    cumoor_stream s);

/*
 * Platforms
 *
 * Everything above runs on one table of device operations. Each returns 0 or a negative errno, is
 * thread-safe, and has the meaning of the CUDA Driver call named beside it. @ctx is what open()
 * gave. The members from address_reserve on may be NULL.
 */

enum cumoor_memory {
	CUMOOR_MEMORY_PAGEABLE,
	CUMOOR_MEMORY_PINNED,
	CUMOOR_MEMORY_DEVICE,
};

struct cumoor_piece {
	void *dst;
	const void *src;
	size_t size;
};

struct cumoor_platform {
	size_t struct_size;
	const char *name;

	int (*init)(int *devices);
	int (*describe)(int ordinal, struct cumoor_device_info *info); /* all but ordinal, node */
	int (*open)(int ordinal, void **ctx);
	int (*available)(void *ctx, uint64_t *bytes); /* cuMemGetInfo */

	int (*region_alloc)(void *ctx, size_t size, void **ptr); /* cuMemAlloc */
	int (*region_free)(void *ctx, void *ptr);
	int (*host_register)(void *ctx, void *ptr, size_t size); /* for every device */
	int (*host_unregister)(void *ctx, void *ptr);
	int (*classify)(void *ctx, const void *ptr, enum cumoor_memory *kind);

	int (*stream_create)(void *ctx, bool urgent, cumoor_stream *s);
	int (*stream_destroy)(void *ctx, cumoor_stream s);
	int (*stream_id)(void *ctx, cumoor_stream s, uint64_t *id); /* never reused */
	/* 0 outside a capture, and UINT64_MAX in one that is ruined. */
	int (*stream_capture)(void *ctx, cumoor_stream s, uint64_t *id);
	int (*stream_query)(void *ctx, cumoor_stream s); /* -EAGAIN while busy */
	int (*stream_sync)(void *ctx, cumoor_stream s);
	int (*stream_wait)(void *ctx, cumoor_stream s, void *event);
	int (*stream_call)(void *ctx, cumoor_stream s, void (*fn)(void *data), void *data);

	int (*event_create)(void *ctx, void **event); /* events are pooled, never destroyed */
	int (*event_record)(void *ctx, void *event, cumoor_stream s);
	int (*event_query)(void *ctx, void *event); /* -EAGAIN until it has passed */
	int (*event_sync)(void *ctx, void *event);

	int (*copy)(void *ctx, void *dst, const void *src, size_t size, cumoor_stream s);
	int (*fill)(void *ctx, void *dst, uint8_t value, size_t size, cumoor_stream s);

	/* Virtual memory, needed where describe() gives a granularity. */
	int (*address_reserve)(void *ctx, size_t size, void **ptr);
	int (*address_free)(void *ctx, void *ptr, size_t size);
	int (*page_create)(void *ctx, size_t size, int host_node, uint64_t *page); /* -1: device */
	int (*page_release)(void *ctx, uint64_t page);
	int (*page_map)(void *ctx, void *ptr, size_t size, uint64_t page);
	int (*page_access)(void *ctx, void *ptr, size_t size); /* for @ctx; whole mappings */
	int (*page_unmap)(void *ctx, void *ptr, size_t size);  /* whole mappings */
	int (*page_export)(void *ctx, uint64_t page, int *fd);
	int (*page_import)(void *ctx, int fd, uint64_t *page);

	int (*peer_enable)(void *ctx, void *owner_ctx); /* cuCtxEnablePeerAccess */

	/* Many copies in one call. @pieces, read as it runs, and one end of each are pinned. */
	int (*scatter)(void *ctx, const struct cumoor_piece *pieces, size_t count, cumoor_stream s);

	/* Recording and replaying, for frozen graphs. A capture restricts only its thread. */
	int (*graph_begin)(void *ctx, cumoor_stream s);
	int (*graph_end)(void *ctx, cumoor_stream s, void **graph);
	int (*graph_launch)(void *ctx, void *graph, cumoor_stream s);
	int (*graph_destroy)(void *ctx, void *graph);

	/* Events that also note the time. Without them nothing on a stream is timed. */
	int (*stamp_create)(void *ctx, void **event);
	int (*stamp_elapsed)(void *ctx, void *from, void *to, uint64_t *ns); /* both have passed */

	/* Call @fn with the device's context current, and return its result. */
	int (*within)(void *ctx, int (*fn)(void *data), void *data);

	/* dst[i] += src[i], rounded to the nearest even. A backward pass needs it. */
	int (*add)(void *ctx, void *dst, const void *src, size_t count, enum cumoor_float type,
		   cumoor_stream s);

	/* cuCtxRecordEvent; it may wait. CUMOOR_STREAM_ALL and cumoor_free_cached() need it. */
	int (*event_record_all)(void *ctx, void *event);

	/* cuDevicePrimaryCtxRelease, to undo an open(). cumoor_context_borrow() needs it. */
	int (*release)(void *ctx);
};

/* Make @platform, which is copied, a choice for CUMOOR_PLATFORM. Call it before first use. */
int cumoor_platform_register(const struct cumoor_platform *platform);

/* The table called @name, to wrap it for example. */
int cumoor_platform_find(const char *name, const struct cumoor_platform **platform);

/* The table and context behind @dev. */
int cumoor_device_platform(struct cumoor_device *dev, const struct cumoor_platform **platform,
			   void **ctx);

/*
 * For cumoor's own parts
 *
 * The layer, the Python package and the Slurm plug-in are built on these. A program needs none of
 * them. An @ordinal is CUDA's number for a card. Apart from cumoor_context_borrow(), those that
 * take one create no context and leave the settings open.
 */

struct cumoor_allowance {
	size_t struct_size;
	uint64_t limit_bytes; /* the lowest limit or budget; UINT64_MAX unless somebody set one */
	uint64_t reserved_bytes; /* by the pool and the charges together */
	uint64_t pool_bytes;	 /* by the pool alone */
	uint64_t room_bytes; /* left under the limits, beside what the job's other processes hold */
	char pci[32];	     /* see below */
	char slice[40];	     /* likewise */
};

/*
 * On a card of @memory_bytes. This does not start CUDA; before that, @ordinal may be -1. Until the
 * library is in use, it knows the card only by the address that the caller has put in `pci`. For a
 * MIG slice the caller also fills `slice`, with the 32 hexadecimal digits of its UUID.
 */
int cumoor_allowance_get(int ordinal, uint64_t memory_bytes, struct cumoor_allowance *allowance);

/* Whether an admin has bounded this process's pinned memory, or its memory on some card. */
bool cumoor_job_is_budgeted(void);

/*
 * Add @change to the refusals in the job's record. A refused charge is not among them until its
 * owner gives up and reports 1. A pool's refusal is, until a caller that tries elsewhere reports
 * -1.
 */
void cumoor_refusals_report(enum cumoor_charge_kind kind, int change);

/*
 * The driver has refused memory, since the card has @lacking bytes too few. Ask the other processes
 * there for what they can spare, and wait for that. True if it is worth trying again.
 */
bool cumoor_neighbours_ask(int ordinal, uint64_t lacking);

/* After a second refusal: set the message, naming those that this user may ask. True if any. */
bool cumoor_neighbours_name(int ordinal);

/*
 * When another process asks, call @fn on a thread of the library, to give back all but @keep bytes
 * of what the charges on a card reserve and do not use. It must not wait long for the device.
 */
void cumoor_idle_set(void (*fn)(int ordinal, uint64_t keep));

/*
 * The first device on a card whose primary context the caller holds. Unlike cumoor_device_get(),
 * this does not keep that context alive.
 */
int cumoor_context_borrow(int ordinal, struct cumoor_device **dev);

/*
 * Call @end, which may reset or release the card's primary context, and returns whether that has
 * been destroyed. If so, cumoor forgets its streams and events there and gives back its idle
 * memory, and the card's devices must be got again. @end may free blocks on the legacy stream.
 */
int cumoor_context_end(int ordinal, bool (*end)(void *data), void *data);

/* What holds back the work that a program queues by itself. The layer of `cumoor run` has one. */
struct cumoor_gate {
	size_t struct_size;
	/*
	 * Hold back the calls that queue work, and wait until none is under way and no capture is.
	 * Or return a negative errno, with the gate open and *@why valid until the next close.
	 */
	int (*close)(uint64_t patience_ns, const char **why);
	void (*open)(void); /* perhaps on another thread */
	/*
	 * The same for one process of several, whose work may wait for another's. It stays held
	 * until the release, even after a failure. With @step, the calls held so far go through.
	 */
	int (*hold)(uint64_t patience_ns, bool step, const char **why);
	void (*release)(void);
};

/*
 * With a gate the process can be suspended from outside, and overflow comes home by itself. Its
 * owner must report every capture with cumoor_captures_report(). A second gate is -EEXIST. This
 * does not start the library.
 */
int cumoor_gate_set(const struct cumoor_gate *gate);

/*
 * A plan that is not for binding, with only the environment that removes the layer or, under a
 * budget, adds it. It reads no settings, so none can make it fail.
 */
int cumoor_plan_create_layer(struct cumoor_plan **plan);

/*
 * The function that the NVIDIA driver exports as @name, such as "cuMemcpyHtoD_v2", for a program
 * that does not link libcuda. This starts neither CUDA nor the library, whatever the platform.
 * -ENODEV if the machine has no driver, and -ENOENT if the driver has no such function.
 */
int cumoor_driver_function(const char *name, void **function);

#ifdef __cplusplus
}
#pragma GCC diagnostic pop
#endif

#endif /* CUMOOR_H */
