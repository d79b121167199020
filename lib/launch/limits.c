// SPDX-License-Identifier: MIT
/* A rank's part of the job's limits. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "launch/planner.h"
#include "sys/limit.h"
#include "sys/size.h"
#include "sys/topology.h"

#define PERCENT 10000 /* percentages are exported to four decimal places */

#define ORIGIN "_ORIGIN"

struct limit {
	bool pinned;
	const char *name;
	const char *value;  /* to divide; "" for the default */
	const char *origin; /* the job's whole, which an outer rank's plan may have divided */
	bool divided;	    /* by an earlier plan for this rank */
	bool restored;	    /* from a part that another job left */
};

/* A job that a rank submits inherits its part, and goes back to the whole unless it sets another.
 */
static struct limit limit_read(const struct division *division, bool pinned)
{
	const char *value = limit_text(pinned), *origin = limit_whole(pinned);
	bool restored = origin && !division->planned;

	return (struct limit){
		.pinned = pinned,
		.name = limit_name(pinned),
		.value = restored ? origin : value,
		.origin = origin ? origin : value,
		.divided = origin && division->repeated,
		.restored = restored,
	};
}

/*
 * A part of a default is spelt as people do not spell it: "50.0000%" or "1024B". So a program that
 * sets the variable to the same amount is still seen to have set it.
 */
static struct short_text part_format(const struct limit *limit, uint64_t part, bool percentage)
{
	struct short_text text;

	if (!percentage)
		snprintf(text.s, sizeof(text.s), "%" PRIu64 "%s", part, *limit->origin ? "" : "B");
	else if (part % PERCENT || !*limit->origin)
		snprintf(text.s, sizeof(text.s), "%" PRIu64 ".%04" PRIu64 "%%", part / PERCENT,
			 part % PERCENT);
	else
		snprintf(text.s, sizeof(text.s), "%" PRIu64 "%%", part / PERCENT);
	return text;
}

/* A percentage stays one: only the driver knows how large the card is. */
static struct short_text part_of(const struct limit *limit, const char *whole, int among)
{
	uint64_t amount = 0;

	size_parse_limit(whole, 100 * PERCENT, &amount);
	return part_format(limit, amount / among, strchr(whole, '%'));
}

static void export_part(struct planner *planner, const struct limit *limit, const char *part)
{
	lines_add(&planner->environment, "%s=%s", limit->name, part);
	lines_add(&planner->environment, "%s" ORIGIN "=%s/%s", limit->name, part, limit->origin);
}

/* The command's processes share its @part, unless that is of a default, which fails no call. */
static void set_terms(struct planner *planner, const struct limit *limit, const char *part)
{
	struct ledger_limit *terms = &planner->terms.limits[limit->pinned];

	if (!*limit->origin)
		return;
	snprintf(terms->part, sizeof(terms->part), "%s", part_of(limit, part, 1).s);
	snprintf(terms->whole, sizeof(terms->whole), "%s", part_of(limit, limit->origin, 1).s);
}

static void divide(struct planner *planner, const struct limit *limit, const char *whole, int among)
{
	if (among > 1 && *whole && !limit->divided) {
		struct short_text part = part_of(limit, whole, among);

		export_part(planner, limit, part.s);
		set_terms(planner, limit, part.s);
		return;
	}
	if (limit->restored) {
		lines_add(&planner->environment, "%s=%s", limit->name, limit->value);
		lines_add(&planner->environment, "%s" ORIGIN "=", limit->name);
	}
	set_terms(planner, limit, limit->value);
}

void limits_export(struct planner *planner)
{
	const struct division *division = &planner->division;
	struct limit device = limit_read(division, false), pinned = limit_read(division, true);

	divide(planner, &device, *device.value ? device.value : "100%", division->card_ranks);
	if (!*pinned.value && division->peers > 1) {
		uint64_t part = topology_default_pinned_limit(division->peers);

		export_part(planner, &pinned, part_format(&pinned, part, false).s);
	} else {
		divide(planner, &pinned, pinned.value,
		       division->repeated ? division->rank.local_ranks : division->peers);
	}
}
