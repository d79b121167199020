// SPDX-License-Identifier: MIT
/* CUMOOR_SUMMARY: a line at exit for each device that the process used. */

#include <stdio.h>

#include "gc/meter.h"
#include "stats/census.h"
#include "stats/observer.h"
#include "sys/log.h"
#include "sys/rank.h"
#include "sys/settings.h"
#include "sys/size.h"

struct phrase {
	char s[160];
};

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

static struct phrase traffic(const char *way, struct cumoor_traffic file,
			     struct cumoor_traffic host)
{
	struct phrase phrase = { "" };
	uint64_t bytes = file.bytes + host.bytes;
	uint64_t tenths = bytes * 10 / max_u64(file.ns + host.ns, 1);

	if (bytes)
		snprintf(phrase.s, sizeof(phrase.s), "; %s %s at %u.%u GB/s", SIZE(bytes), way,
			 (unsigned int)(tenths / 10), (unsigned int)(tenths % 10));
	return phrase;
}

static struct phrase managed(struct memory *memory)
{
	struct phrase phrase = { "" };

	mutex_lock(&memory->lock);
	if (memory->outside.peak_managed)
		snprintf(phrase.s, sizeof(phrase.s), ", %s managed",
			 SIZE(memory->outside.peak_managed));
	mutex_unlock(&memory->lock);
	return phrase;
}

static void summarise_device(struct memory *memory)
{
	struct cumoor_device *dev = memory->dev;
	struct cumoor_stats own, pinned;
	struct memory *host;

	if (dev->gc && dev->open)
		meters_collect(dev->gc);
	memory_stats_joint(memory, &own);
	memory_get_for_counting(NULL, &host); /* only a card can fail */
	memory_stats_joint(host, &pinned);
	log_message("%sdevice %d: peak %s used, %s reserved of %s, %s pinned of %s%s%s%s", who().s,
		    dev->index, SIZE(own.peak_used_bytes), SIZE(own.peak_reserved_bytes),
		    SIZE(own.limit_bytes), SIZE(pinned.peak_reserved_bytes),
		    SIZE(pinned.limit_bytes), managed(memory).s,
		    traffic("in", own.traffic[CUMOOR_FILE_TO_DEVICE],
			    own.traffic[CUMOOR_HOST_TO_DEVICE])
			    .s,
		    traffic("out", own.traffic[CUMOOR_DEVICE_TO_FILE],
			    own.traffic[CUMOOR_DEVICE_TO_HOST])
			    .s);
}

void summary_print(void)
{
	for (int i = 0; settings.summary && i < MAX_DEVICES; i++) {
		struct cumoor_device *dev = device_if_known(i);

		if (dev && memory_if_known(dev))
			summarise_device(memory_if_known(dev));
	}
}
