/* SPDX-License-Identifier: MIT */
/* The CUMOOR_* variables and their overrides, read once. */
#ifndef CUMOOR_SYS_SETTINGS_H
#define CUMOOR_SYS_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#define MAX_DEVICES 64
#define MAX_GRAPH_STREAMS 32

enum pool_mode {
	POOL_AUTO,
	POOL_PAGED,
	POOL_PLAIN
};
enum io_mode {
	IO_AUTO,
	IO_URING,
	IO_THREADS
};
enum direct_mode {
	DIRECT_AUTO,
	DIRECT_ALWAYS,
	DIRECT_NEVER
};

enum peer_mode {
	PEER_COPY,
	PEER_SHARE,
	PEER_OFF
};

enum visible_mode {
	VISIBLE_ALL,
	VISIBLE_FIRST,
	VISIBLE_ONLY
};

enum layer_mode {
	LAYER_ON,
	LAYER_OFF,
	LAYER_POOL
};

struct device_list {
	int count;
	int ordinals[MAX_DEVICES];
};

/* Text is NULL where unset. Limits stay text, since a percentage depends on what it is of. */
struct settings {
	const char *platform;
	struct device_list devices;
	const char *device_limit, *device_limit_origin;
	int pool;
	uint64_t overflow;
	bool keep_idle, suspend_on_stop;
	const char *pinned_limit, *pinned_limit_origin;
	bool pinning;
	uint64_t register_cache;
	int io;
	int direct;
	uint64_t io_threads; /* 0: choose */
	uint64_t io_slot;    /* likewise */
	bool io_map;
	bool checksums;
	const char *spill_dir;
	int peer;
	uint64_t graph_streams;
	bool graph_skip_busy, graph_debug, graph_nvtx;
	const char *graph_trace;
	const char *trace;
	uint64_t least_with_place; /* the size of a block */
	bool poison;
	bool leaks;
	bool summary;
	const char *record;
	uint64_t gpus_per_rank; /* 0: choose */
	int visible;
	int layer;
	bool python;
	bool fast_load, offload_activations;
	const char *sysroot;
	uint64_t host_devices;
	uint64_t host_memory;
	const char *host_pci;
	const char *host_cards;
	uint64_t host_seed;
	uint64_t host_fail;
};

/* Constant after a successful settings_load(). */
extern struct settings settings;

/* The layer counts a program's memory before that program has had a chance to configure. */
enum settings_use {
	FOR_A_LOOK,   /* all may still change */
	FOR_COUNTING, /* those that choose the devices are fixed */
	FOR_ALL,
};

/* Does nothing if they are fixed for @use. */
int settings_load_for(enum settings_use use);

static inline int settings_load(void)
{
	return settings_load_for(FOR_ALL);
}

/* Whether cumoor_configure() gave a loaded setting its value. It takes no lock. */
bool setting_is_overridden(const char *name);

/* Held to read a text that may not be fixed yet. No other lock is taken inside it. */
void settings_lock(void);
void settings_unlock(void);

/* Go back to an earlier @use, after a start that failed. */
void settings_reopen(enum settings_use use);

#endif
