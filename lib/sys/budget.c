// SPDX-License-Identifier: MIT
/* An admin's budgets and records. These calls need no device, and make the process no client. */

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cumoor.h"
#include "cumoor_ioctl.h"
#include "sys/error.h"
#include "sys/size.h"

static int module_open(void)
{
	int fd = open(CUMOOR_DEVICE_PATH, O_RDWR | O_CLOEXEC), err = fd < 0 ? last_errno() : 0;

	if (err == -ENOENT || err == -ENXIO || err == -ENODEV)
		return fail(-ENODEV,
			    "budgets need the kernel module: load it with `modprobe cumoor`");
	return err ? fail_errno(err, "cannot open " CUMOOR_DEVICE_PATH) : fd;
}

static int explain(int err, const char *cgroup)
{
	if (err == -EPERM)
		return fail(err, "budgets need CAP_SYS_ADMIN: run this as root");
	if (err == -EBADF)
		return fail(-EINVAL, "%s is not a folder of cgroup v2", cgroup);
	if (err == -ENOENT)
		return fail(err, "%s has no such budget, or has been removed", cgroup);
	if (err == -ENOTTY)
		return fail(err, "the kernel module refuses, since it is older than the library");
	return fail_errno(err, "the kernel module refuses");
}

/* @cgroup_fd is the field of @request that takes the open folder. */
static int call_on(const char *cgroup, unsigned long call, void *request, int32_t *cgroup_fd)
{
	int err = 0, fd = cgroup ? module_open() : fail_null();

	if (fd < 0)
		return fd;
	*cgroup_fd = open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (*cgroup_fd < 0) {
		err = fail_last_errno("cannot open the cgroup %s", cgroup);
	} else {
		if (ioctl(fd, call, request))
			err = explain(last_errno(), cgroup);
		close(*cgroup_fd);
	}
	close(fd);
	return err;
}

int cumoor_budget_set(const char *cgroup, uint64_t bytes)
{
	struct cumoor_ioc_budget request = { .limit_bytes = bytes };

	return call_on(cgroup, CUMOOR_IOC_BUDGET_SET, &request, &request.cgroup_fd);
}

int cumoor_budget_remove(const char *cgroup)
{
	struct cumoor_ioc_budget request = { 0 };

	return call_on(cgroup, CUMOOR_IOC_BUDGET_REMOVE, &request, &request.cgroup_fd);
}

int cumoor_card_budget_parse(const char *text, uint64_t *bytes, double *share)
{
	uint64_t value;
	bool shared;
	int err;

	if (!text || !bytes || !share)
		return fail_null();
	err = size_parse_limit(text, CUMOOR_WHOLE_CARD, &value);
	if (err)
		return err;
	shared = strchr(text, '%');
	*bytes = shared ? UINT64_MAX : value;
	*share = shared ? (double)value / CUMOOR_WHOLE_CARD : 1;
	return 0;
}

/* As clients write it, or it would bind nobody. nvidia-smi has capitals and a longer domain. */
static int name_card(const char *address, char name[CUMOOR_CARD_SIZE])
{
	static const unsigned long most[] = { UINT32_MAX, 0xff, 0x1f, 7 };
	static const char after[] = "::.";
	const char *at = address;
	unsigned long parts[ARRAY_SIZE(most)];

	for (size_t i = 0; i < ARRAY_SIZE(most); i++) {
		char *end;

		parts[i] = strtoul(at, &end, 16);
		if (!isxdigit((unsigned char)*at) || parts[i] > most[i] || *end != after[i])
			return fail(-EINVAL, "\"%s\" is not a PCI address such as 0000:81:00.0",
				    address);
		at = end + 1;
	}
	snprintf(name, CUMOOR_CARD_SIZE, "%04lx:%02lx:%02lx.%lx", parts[0], parts[1], parts[2],
		 parts[3]);
	return 0;
}

int cumoor_card_budget_set(const char *cgroup, const char *card, uint64_t bytes, double share,
			   unsigned int flags)
{
	struct cumoor_ioc_card_budget request = { .card = CUMOOR_EACH_CARD, .limit_bytes = bytes };
	int err = card ? name_card(card, request.card) : 0;

	if (err)
		return err;
	if (!(share >= 0 && share <= 1))
		return fail(-EINVAL, "a share of %g is not from 0 to 1", share);
	if (flags & ~CUMOOR_BUDGET_LOWER_ONLY)
		return fail(-EINVAL, "cumoor_card_budget_set: unknown flags in %#x", flags);
	request.flags = flags ? CUMOOR_BUDGET_KEEP_LOWER : 0;
	request.share_ppm = ((uint32_t)(share * 2 * CUMOOR_WHOLE_CARD) + 1) / 2; /* rounded */
	return call_on(cgroup, CUMOOR_IOC_CARD_BUDGET_SET, &request, &request.cgroup_fd);
}

int cumoor_card_budget_remove(const char *cgroup, const char *card)
{
	struct cumoor_ioc_card_budget request = { .card = CUMOOR_EACH_CARD };
	int err = card ? name_card(card, request.card) : 0;

	return err ?: call_on(cgroup, CUMOOR_IOC_CARD_BUDGET_REMOVE, &request, &request.cgroup_fd);
}

int cumoor_job_record(const char *cgroup, struct cumoor_record *record)
{
	struct cumoor_ioc_record request = { 0 };
	struct cumoor_record ours = { .struct_size = sizeof(ours) };
	int err = call_on(cgroup, CUMOOR_IOC_RECORD, &request, &request.cgroup_fd);

	if (err)
		return err;
	ours.peak_device_bytes = request.peak_device_bytes;
	ours.peak_pinned_bytes = request.peak_pinned_bytes;
	ours.device_refusals = request.counts.device_refusals;
	ours.pinned_refusals = request.counts.pinned_refusals;
	for (int i = 0; i < CUMOOR_DIRECTIONS; i++)
		ours.moved_bytes[i] = request.counts.moved_bytes[i];
	return struct_copy_out(record, &ours);
}

int cumoor_budgets_walk(int (*fn)(const char *cgroup, uint64_t limit, uint64_t used, void *data),
			void *data)
{
	int err = 0, fd = fn ? module_open() : fail_null();

	if (fd < 0)
		return fd;
	for (uint64_t last = 0; !err;) {
		struct cumoor_ioc_budget_next next = { .cgroup_id = last };

		if (ioctl(fd, CUMOOR_IOC_BUDGET_NEXT, &next)) {
			err = errno == ENOENT ? 0 : explain(last_errno(), "");
			break;
		}
		last = next.cgroup_id;
		err = fn(next.path, next.limit_bytes, next.used_bytes, data);
	}
	close(fd);
	return err;
}
