// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Where to read, and how much, is the kernel's choice alone. What is read is only ever printed. */
#include <linux/ktime.h>
#include <linux/math64.h>
#include <linux/string.h>

#include "../client.h"
#include "stats.h"

#define READ_TRIES 64

/* A writer that is stopped, or lies, must not hold up a reader: the last copy stands. */
static void stats_read(const struct cumoor_subject *subject, const struct cumoor_file *file,
		       void *copy)
{
	const u32 *sequence = &subject->client->stats->sequence;
	int tries;

	for (tries = 0; tries < READ_TRIES; tries++) {
		/* Pairs with the writer's fence before it makes the sequence even. */
		u32 before = smp_load_acquire(sequence);

		memcpy(copy, subject->item + file->offset, file->size);
		/* Pairs with the writer's fence after it makes the sequence odd. */
		smp_rmb();
		if (before % 2 == 0 && READ_ONCE(*sequence) == before)
			return;
		cpu_relax();
	}
}

ssize_t cumoor_stats_show_number(const struct cumoor_subject *subject,
				 const struct cumoor_file *file, char *buf)
{
	u64 number;

	stats_read(subject, file, &number);
	return sysfs_emit(buf, "%llu\n", number);
}

ssize_t cumoor_stats_show_text(const struct cumoor_subject *subject, const struct cumoor_file *file,
			       char *buf)
{
	stats_read(subject, file, buf);
	buf[file->size - 1] = '\0';
	return cumoor_finish_text(buf);
}

ssize_t cumoor_stats_show_age(const struct cumoor_subject *subject, const struct cumoor_file *file,
			      char *buf)
{
	u64 birth, now = ktime_get_ns();

	stats_read(subject, file, &birth);
	if (!birth || birth > now)
		birth = now;
	return sysfs_emit(buf, "%llu\n", div_u64(now - birth, NSEC_PER_MSEC));
}
