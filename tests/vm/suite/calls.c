// SPDX-License-Identifier: MIT
#include "calls.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

int call(int fd, unsigned long cmd, void *arg)
{
	return ioctl(fd, cmd, arg) ? -errno : 0;
}

int device_open(void)
{
	int fd = open(CUMOOR_DEVICE_PATH, O_RDWR | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int64_t attach(int fd)
{
	struct cumoor_ioc_attach arg = { .version = CUMOOR_ABI_VERSION };
	int err = call(fd, CUMOOR_IOC_ATTACH, &arg);

	return err ? err : (int64_t)arg.id;
}

int pin_range(int fd, const void *address, uint64_t size, uint32_t flags, const char *label)
{
	struct cumoor_ioc_pin arg = { .address = (uintptr_t)address, .size = size, .flags = flags };
	int err;

	snprintf(arg.label, sizeof(arg.label), "%s", label);
	err = call(fd, CUMOOR_IOC_PIN, &arg);
	return err ? err : (int)arg.id;
}

int pin(int fd, const void *address, uint64_t size)
{
	return pin_range(fd, address, size, 0, "test");
}

int unpin(int fd, uint32_t id)
{
	return call(fd, CUMOOR_IOC_UNPIN, &(struct cumoor_ioc_unpin){ .id = id });
}

int charge(int fd, uint64_t bytes)
{
	return call(fd, CUMOOR_IOC_CHARGE, &(struct cumoor_ioc_charge){ .bytes = bytes });
}

int uncharge(int fd, uint64_t bytes)
{
	return call(fd, CUMOOR_IOC_UNCHARGE, &(struct cumoor_ioc_charge){ .bytes = bytes });
}

int show_device(int fd, uint32_t index)
{
	return call(fd, CUMOOR_IOC_SHOW_DEVICE, &(struct cumoor_ioc_show_device){ .index = index });
}

int budget_set(int fd, int cgroup_fd, uint64_t bytes)
{
	struct cumoor_ioc_budget arg = { .cgroup_fd = cgroup_fd, .limit_bytes = bytes };

	return call(fd, CUMOOR_IOC_BUDGET_SET, &arg);
}

int budget_remove(int fd, int cgroup_fd)
{
	struct cumoor_ioc_budget arg = { .cgroup_fd = cgroup_fd };

	return call(fd, CUMOOR_IOC_BUDGET_REMOVE, &arg);
}

int card_join(int fd, const char *name, uint64_t size)
{
	struct cumoor_ioc_card_join join = { .size_bytes = size };

	snprintf(join.name, sizeof(join.name), "%s", name);
	return call(fd, CUMOOR_IOC_CARD_JOIN, &join) ?: (int)join.card;
}

int card_charge(int fd, uint32_t card, uint64_t bytes)
{
	return call(fd, CUMOOR_IOC_CARD_CHARGE, &(struct cumoor_ioc_card_charge){ card, 0, bytes });
}

int card_uncharge(int fd, uint32_t card, uint64_t bytes)
{
	return call(fd, CUMOOR_IOC_CARD_UNCHARGE,
		    &(struct cumoor_ioc_card_charge){ card, 0, bytes });
}

int card_full(int fd, uint32_t card, uint32_t flags)
{
	return call(fd, CUMOOR_IOC_CARD_FULL, &(struct cumoor_ioc_card_full){ card, flags });
}

int64_t take_signals(int fd)
{
	struct cumoor_ioc_signals signals = { 0 };

	return call(fd, CUMOOR_IOC_SIGNALS, &signals) ?: (int64_t)signals.cards;
}

int card_budget_set(int fd, int cgroup_fd, const char *card, uint64_t bytes, uint32_t share_ppm)
{
	struct cumoor_ioc_card_budget budget = { cgroup_fd, .limit_bytes = bytes, share_ppm };

	snprintf(budget.card, sizeof(budget.card), "%s", card);
	return call(fd, CUMOOR_IOC_CARD_BUDGET_SET, &budget);
}

int card_budget_remove(int fd, int cgroup_fd, const char *card)
{
	struct cumoor_ioc_card_budget budget = { .cgroup_fd = cgroup_fd };

	snprintf(budget.card, sizeof(budget.card), "%s", card);
	return call(fd, CUMOOR_IOC_CARD_BUDGET_REMOVE, &budget);
}

void *map_private(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

const volatile uint32_t *map_states(int fd)
{
	return mmap(NULL, STATES_SIZE, PROT_READ, MAP_SHARED, fd, CUMOOR_MMAP_STATES);
}

struct cumoor_stats_area *map_stats(int fd)
{
	return mmap(NULL, sizeof(struct cumoor_stats_area), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
		    CUMOOR_MMAP_STATS);
}

int read_text(const char *path, char *text)
{
	int length, fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	length = (int)read(fd, text, PAGE - 1);
	if (length < 0)
		length = -errno;
	else
		text[length] = '\0';
	close(fd);
	return length;
}

int write_text(const char *path, const char *text)
{
	int err, fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	err = write(fd, text, strlen(text)) < 0 ? -errno : 0;
	close(fd);
	return err;
}

long kernel_pinned_pages(void)
{
	static const char acquired[] = "nr_foll_pin_acquired", released[] = "nr_foll_pin_released";
	int err = write_text("/proc/sys/vm/stat_refresh", "1");
	long pages = 0;
	char line[128];
	FILE *file;

	if (err)
		return err;
	file = fopen("/proc/vmstat", "re");
	if (!file)
		return -errno;
	while (fgets(line, sizeof(line), file)) {
		if (!strncmp(line, acquired, strlen(acquired)))
			pages += strtol(line + strlen(acquired), NULL, 10);
		if (!strncmp(line, released, strlen(released)))
			pages -= strtol(line + strlen(released), NULL, 10);
	}
	fclose(file);
	return pages;
}
