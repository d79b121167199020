// SPDX-License-Identifier: MIT
/* CUMOOR_SUMMARY: a line at exit for each device that the process used. */

#include <stdio.h>

#include "platform/device.h"
#include "sys/log.h"
#include "sys/module.h"
#include "sys/process.h"
#include "sys/rank.h"
#include "sys/settings.h"
#include "sys/size.h"

#define PATIENCE_NS NS_PER_S

struct phrase {
	char s[160];
};

static uint32_t sequence_of(const struct cumoor_stats_area *area)
{
	return __atomic_load_n(&area->sequence, __ATOMIC_ACQUIRE);
}

/* Asking a device for its figures would open it, so see which the next publication lists. */
static uint32_t devices_used(void)
{
	const struct cumoor_stats_area *area = module_stats_area();
	uint64_t deadline = now_ns() + PATIENCE_NS;
	uint32_t before;

	if (!area || !area->magic)
		return 0;
	before = sequence_of(area);
	while (sequence_of(area) - before < 2 + before % 2 && now_ns() < deadline)
		sleep_ns(NS_PER_MS);
	return area->device_mask;
}

static struct phrase who(void)
{
	const char *job = job_get(), *step = secure_getenv("SLURM_STEP_ID");
	struct phrase phrase = { "" };
	int length = 0, rank = rank_get();

	if (*job)
		length = snprintf(phrase.s, sizeof(phrase.s), "job %.64s%s%.16s, ", job,
				  step ? "." : "", step ? step : "");
	if (rank >= 0)
		snprintf(phrase.s + length, sizeof(phrase.s) - length, "rank %d, ", rank);
	return phrase;
}

static struct phrase traffic(const char *way, uint64_t bytes, uint64_t ns)
{
	struct phrase phrase = { "" };
	uint64_t tenths = bytes * 10 / max_u64(ns, 1);

	if (bytes)
		snprintf(phrase.s, sizeof(phrase.s), "; %s %s at %u.%u GB/s", SIZE(bytes), way,
			 (unsigned int)(tenths / 10), (unsigned int)(tenths % 10));
	return phrase;
}

static void summarise_device(int index)
{
	struct cumoor_stats own = { .struct_size = sizeof(own) }, pinned = own;
	struct cumoor_device *dev;

	if (cumoor_device_get(index, &dev) || cumoor_stats_get(dev, &own) ||
	    cumoor_stats_get(NULL, &pinned))
		return;
	log_message("%sdevice %d: peak %s used, %s reserved of %s, %s pinned of %s%s%s", who().s,
		    index, SIZE(own.peak_used_bytes), SIZE(own.peak_reserved_bytes),
		    SIZE(own.limit_bytes), SIZE(pinned.peak_reserved_bytes),
		    SIZE(pinned.limit_bytes),
		    traffic("in", own.staged_in_bytes, own.staged_in_ns).s,
		    traffic("out", own.staged_out_bytes, own.staged_out_ns).s);
}

static void summarise(void)
{
	uint32_t used = settings.summary ? devices_used() : 0;

	for (int i = 0; i < CUMOOR_STATS_DEVICES; i++)
		if (used >> i & 1)
			summarise_device(i);
}

/* No layer below may call this one, so it signs up by itself. */
__attribute__((constructor)) static void summary_watch(void)
{
	process_at_exit(EXIT_SUMMARY, summarise);
}
