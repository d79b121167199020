/* SPDX-License-Identifier: MIT */
/* The module's calls as functions. They return a negative errno, or else 0 or what is named. */
#ifndef CUMOOR_VM_CALLS_H
#define CUMOOR_VM_CALLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "uapi/cumoor_ioctl.h"
#include "uapi/cumoor_stats.h"

#define PAGE 4096UL
#define MIB (1UL << 20)
#define STATES_SIZE (CUMOOR_MAX_PINS * sizeof(uint32_t))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

int call(int fd, unsigned long cmd, void *arg);

int device_open(void);	/* a descriptor */
int64_t attach(int fd); /* the client's id */

/* The pin's id. */
int pin_range(int fd, const void *address, uint64_t size, uint32_t flags, const char *label);
int pin(int fd, const void *address, uint64_t size);

int unpin(int fd, uint32_t id);
int charge(int fd, uint64_t bytes);
int uncharge(int fd, uint64_t bytes);
int show_device(int fd, uint32_t index);
int budget_set(int fd, int cgroup_fd, uint64_t bytes);
int budget_remove(int fd, int cgroup_fd);

int card_join(int fd, const char *name, uint64_t size); /* the card's number */
int card_charge(int fd, uint32_t card, uint64_t bytes);
int card_uncharge(int fd, uint32_t card, uint64_t bytes);
int card_full(int fd, uint32_t card, uint32_t flags);
int64_t take_signals(int fd); /* the cards */
int card_budget_set(int fd, int cgroup_fd, const char *card, uint64_t bytes, uint32_t share_ppm);
int card_budget_remove(int fd, int cgroup_fd, const char *card);

/* MAP_FAILED on failure. */
void *map_private(size_t size);
const volatile uint32_t *map_states(int fd);
struct cumoor_stats_area *map_stats(int fd);

/* Read a file into @text, which has PAGE bytes, and end it with a NUL. Its length. */
int read_text(const char *path, char *text);
int write_text(const char *path, const char *text);

/* Pages that anything in the kernel has pinned, by its own count. Needs root. */
long kernel_pinned_pages(void);

#endif
