/* SPDX-License-Identifier: MIT */
/* The CUMOOR_* variables and their overrides, read once. */
#ifndef CUMOOR_SYS_SETTINGS_H
#define CUMOOR_SYS_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#define MAX_DEVICES 64
#define MAX_GRAPH_STREAMS 32

enum pool_mode {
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
	const char *pinned_limit, *pinned_limit_origin;
	bool pinning;
	uint64_t register_cache;
	int io;
	int direct;
	uint64_t io_threads; /* 0: choose */
	uint64_t io_slot;    /* likewise */
	const char *spill_dir;
	int peer;
	uint64_t graph_streams;
	bool graph_skip_busy, graph_debug, graph_nvtx;
	const char *graph_trace;
	const char *trace;
	bool poison;
	bool leaks;
	bool summary;
	uint64_t gpus_per_rank; /* 0: choose */
	int visible;
	int layer;
	bool python;
	bool fast_load;
	const char *sysroot;
	uint64_t host_devices;
	uint64_t host_memory;
	const char *host_pci;
	uint64_t host_seed;
	uint64_t host_fail;
};

/* Constant between a successful settings_load() and settings_unload(). */
extern struct settings settings;

/* Does nothing if they are loaded. */
int settings_load(void);

/* Whether cumoor_configure() gave a loaded setting its value. It takes no lock. */
bool setting_is_overridden(const char *name);

/* Allow changes again, after a first use that failed. */
void settings_unload(void);

#endif
