// SPDX-License-Identifier: MIT
#include "gc/meter.h"

#include "gc/fence.h"
#include "gc/timer.h"
#include "ledger/record.h"

struct metered {
	struct waiter waiter;
	struct reading reading;
};

static void count(struct gc *gc, const struct reading *reading)
{
	struct traffic *traffic = &gc->dev->traffic[reading->direction];

	traffic->ns += timer_elapsed(gc, reading->start, reading->end);
	traffic->bytes += reading->bytes;
	timer_put(gc, reading->start);
	timer_put(gc, reading->end);
}

static void collect(struct gc *gc, struct timeline *timeline)
{
	struct metered *passed;

	while ((passed = timeline_take_due(timeline, &timeline->metered))) {
		count(gc, &passed->reading);
		gc->metered--;
		free(passed);
	}
}

void meter_add(struct gc *gc, const struct reading *reading)
{
	struct timeline *timeline = reading->after.timeline;
	struct metered *metered = reading->after.seq ? malloc(sizeof(*metered)) : NULL;

	/* At once, since the process may not live to collect the reading. */
	record_moved(reading->direction, reading->bytes);
	if (!metered) {
		count(gc, reading);
		return;
	}
	collect(gc, timeline);
	*metered = (struct metered){ .waiter.seq = reading->after.seq, .reading = *reading };
	gc->metered++;
	spin_lock(&timeline->lock);
	list_append(&timeline->metered, &metered->waiter.link);
	spin_unlock(&timeline->lock);
}

void meters_collect(struct gc *gc)
{
	for (struct timeline *timeline = gc->timelines; timeline && gc->metered;
	     timeline = timeline->next)
		collect(gc, timeline);
}
