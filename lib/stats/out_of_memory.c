// SPDX-License-Identifier: MIT
/* What stands in the way of a request that does not fit, and what a user can set so that it does.
 */

#include <inttypes.h>
#include <stdio.h>

#include "stats/census.h"
#include "stats/observer.h"
#include "sys/limit.h"
#include "sys/rank.h"
#include "sys/settings.h"
#include "sys/size.h"
#include "sys/topology.h"

/* The next run places its blocks differently, and under a higher limit on larger pages. */
#define MARGIN_BYTES (64 * MIB)
#define MARGIN_SHARE 32

#define TAGS_IN_MESSAGE 3
#define PLACES_IN_MESSAGE 3

#define append(format, ...) error_set("%s " format, cumoor_error(), ##__VA_ARGS__)

/* An account's figures. Idle bytes are whole pages or regions, which a request can have. */
struct usage {
	const struct account *account;
	uint64_t limit, reserved, overflow;
	uint64_t idle, idle_overflow;
	uint64_t own_limit; /* `limit` is also within what the others leave of the bound */
	struct bound bound;
};

struct phrase {
	char s[200];
};

static void count_idle_page(struct usage *usage, const struct page *page)
{
	if (page)
		*(page->host ? &usage->idle_overflow : &usage->idle) += page->size;
}

static int count_idle(const struct arena_region *owner, void *data)
{
	const struct region *region = &owner->base;
	size_t step = region->page_size ? region->page_size : region->size, at = 0;
	struct usage *usage = data;

	if (owner->arena->pool->captured)
		return 0;
	for (const struct block *block = owner->first.next; block; block = block_after(block)) {
		size_t end = block_end(block) - region->addr;

		if (block->state != BLOCK_FREE)
			at = round_up(end, step);
		for (; at + step <= end; at += step) {
			if (region->page_size)
				count_idle_page(usage, *page_at(region, region->addr + at));
			else
				usage->idle += step;
		}
	}
	return 0;
}

/* Whether what it shares with other processes stops it no later than its own limit does. */
static bool bound_is_the_cause(const struct usage *usage)
{
	return usage->bound.kind &&
	       excess(usage->bound.limit, usage->bound.others) <= usage->own_limit;
}

static struct usage usage_of(struct account *account)
{
	struct usage usage = { .account = account };

	regions_walk(account, count_idle, &usage);
	account_lock(account);
	usage.own_limit = account->memory->limit;
	usage.bound = holding_bound(&account->memory->holding);
	usage.limit = min_u64(usage.own_limit, excess(usage.bound.limit, usage.bound.others));
	/* Charges that take a part of the limit are as good as busy blocks. */
	if (bound_is_the_cause(&usage))
		usage.reserved = account->memory->holding.bytes;
	else
		usage.reserved = account->memory->reserved +
				 excess(usage.limit, memory_pool_limit(account->memory));
	usage.overflow = account->memory->overflow;
	account_unlock(account);
	return usage;
}

static uint64_t busy(const struct usage *usage)
{
	return excess(usage->reserved, usage->idle);
}

static uint64_t busy_overflow(const struct usage *usage)
{
	return excess(usage->overflow, usage->idle_overflow);
}

static size_t page_size_of(const struct arena *arena)
{
	struct account *account = arena->pool->account;
	size_t size;

	account_lock(account);
	size = arena->pool->plain ? SMALL_PAGE : arena_page_size(arena);
	account_unlock(account);
	return size;
}

static uint64_t margin_for(uint64_t total)
{
	return total / MARGIN_SHARE + MARGIN_BYTES;
}

/* A round size for a setting: at least @bytes, unless that is more than the @most there is. */
static struct short_text setting_value(uint64_t bytes, uint64_t most)
{
	uint64_t value = min_u64(round_up(bytes, GIB), round_up(most, MIB));
	struct short_text text;

	snprintf(text.s, sizeof(text.s), "%" PRIu64 "%c", value / (value % GIB ? MIB : GIB),
		 value % GIB ? 'M' : 'G');
	return text;
}

static bool has_neighbour_ranks(void)
{
	struct error_text message;
	struct rank rank;
	int err;

	error_save(&message);
	err = rank_read(&rank);
	error_restore(&message);
	return !err && rank.local_ranks != 1;
}

/* How to raise @bound so that this process may have @bytes, of the @most that there is. */
static struct phrase higher_bound(const struct bound *bound, bool pinned, uint64_t bytes,
				  uint64_t most)
{
	/* Each rank gets its part of what the option says. */
	uint64_t ranks = bound->limit ? max_u64(bound->whole / bound->limit, 1) : 1;
	struct short_text value = setting_value((bytes + bound->others) * ranks, most * ranks);
	struct phrase phrase;

	if (bound->kind == BOUND_BUDGET)
		snprintf(phrase.s, sizeof(phrase.s),
			 "A budget of %s, which only the machine's admin can give,", value.s);
	else
		snprintf(phrase.s, sizeof(phrase.s), "`cumoor run --%s-limit %s`%s",
			 pinned ? "pinned" : "device", value.s,
			 ranks > 1 ? ", which is divided among the ranks," : "");
	return phrase;
}

/* How to raise the account's limit to @bytes, of the @most that there is. */
static struct phrase higher_limit(const struct usage *usage, uint64_t bytes, uint64_t most)
{
	const struct cumoor_device *dev = usage->account->dev;
	struct short_text value = setting_value(bytes, most);
	struct phrase phrase;

	if (bound_is_the_cause(usage))
		return higher_bound(&usage->bound, !dev, bytes, most);
	if (usage->limit != memory_configured_limit(dev))
		snprintf(phrase.s, sizeof(phrase.s),
			 "%s in place of the %s limit that the program set (%s)", value.s,
			 dev ? "device" : "pinned",
			 dev ? "cumoor_limit_set(), or PyTorch's memory fraction"
			     : "cumoor_limit_set()");
	else
		snprintf(phrase.s, sizeof(phrase.s), "CUMOOR_%s_LIMIT=%s%s",
			 dev ? "DEVICE" : "PINNED", value.s,
			 has_neighbour_ranks()
				 ? " for this rank (`cumoor run` and srun divide a limit among the "
				   "ranks that share it)"
				 : "");
	return phrase;
}

/* Whether there is room for @total pinned bytes. These two say so if there is not. */
static bool host_holds(uint64_t total, const char *subject)
{
	uint64_t memory = topology_memory();

	if (total > memory)
		append("%s would take %s of host memory, and the job has only %s.", subject,
		       SIZE(total), SIZE(memory));
	return total <= memory;
}

static bool budget_holds(const struct usage *pinned, uint64_t total, const char *subject)
{
	struct error_text message;

	error_save(&message);
	if (!module_check_budget(excess(total, pinned->reserved)))
		return true;
	error_prefix("%s %s would exceed the job's budget", message.s, subject);
	return false;
}

static void advise_pinned(struct account *account, uint64_t size)
{
	struct usage pinned = usage_of(account);
	uint64_t total = busy(&pinned) + round_up(size, SMALL_PAGE);

	if (!host_holds(total, "It") || (settings.pinning && !budget_holds(&pinned, total, "It")))
		return;
	if (total > pinned.limit)
		append("%s makes room.",
		       higher_limit(&pinned, total + margin_for(total), topology_memory()).s);
	else
		append("The limit is not the cause: the system or the driver refused to pin more.");
}

/* For @lacking bytes in host pages, beside those that live blocks have. */
static void advise_overflow(const struct usage *device, uint64_t lacking, uint64_t margin)
{
	uint64_t overflow = busy_overflow(device) + lacking, memory = topology_memory();
	const char *more = settings.overflow ? "more " : "";
	struct short_text new_overflow;
	struct phrase new_limit;
	struct account *account;
	struct usage pinned;
	uint64_t total;

	if (account_get(NULL, &account))
		return;
	pinned = usage_of(account);
	total = excess(busy(&pinned), device->overflow) + overflow;
	if (!host_holds(total, "Overflow") || !budget_holds(&pinned, total, "Overflow"))
		return;
	new_overflow = setting_value(overflow + margin, memory);
	new_limit = higher_limit(&pinned, total + margin, memory);
	if (overflow > settings.overflow && total > pinned.limit)
		append("CUMOOR_OVERFLOW=%s together with %s lets it use %shost memory.",
		       new_overflow.s, new_limit.s, more);
	else if (overflow > settings.overflow)
		append("CUMOOR_OVERFLOW=%s lets it use %shost memory.", new_overflow.s, more);
	else if (total > pinned.limit)
		append("The pinned limit of %s stops its overflow: %s lets it use more host memory.",
		       SIZE(pinned.limit), new_limit.s);
	else
		append("The driver refused host pages for its overflow.");
}

/* For @size bytes in whole pages. Returns what the pool can have of the card as things are. */
static uint64_t advise_card(struct usage *device, uint64_t size)
{
	struct cumoor_device *dev = device->account->dev;
	uint64_t available, card, total;

	if (dev->ops->available(dev->ctx, &available))
		available = excess(dev->info.memory_bytes, device->reserved);
	card = device->reserved + available;
	/* The request would have had the idle memory, were that within its reach. */
	if (busy(device) + size <= min_u64(device->limit, card))
		device->idle = 0;
	total = busy(device) + size;
	if (total > card) {
		append("There is only %s free on the card%s.", SIZE(card - busy(device)),
		       device->idle ? ", with the pool's idle memory" : "");
		neighbours.name(dev);
	} else if (total > device->limit) {
		total += busy_overflow(device);
		append("%s makes room.",
		       higher_limit(device, total + margin_for(total), dev->info.memory_bytes).s);
		if (bound_is_the_cause(device) && device->bound.others)
			neighbours.name(dev);
	} else {
		append("The driver refused, though it reports %s free on the card.",
		       SIZE(available));
		return device->reserved;
	}
	return min_u64(device->limit, card);
}

static void advise_device(struct pool *pool, uint64_t size)
{
	struct account *account = pool->account;
	struct usage device = usage_of(account);
	size_t step = page_size_of(&pool->arenas[arena_for(pool, size)]);
	uint64_t room;

	/* A capture can neither wait for idle memory nor give back a plain region. */
	if (pool->captured || account->gc->announced)
		device.idle = device.idle_overflow = 0;
	room = advise_card(&device, round_up(size, step));
	if (!account->dev->info.host_pages)
		return;
	if (pool->plain) {
		append("A plain pool cannot overflow into host memory.");
		return;
	}
	step = page_size_of(&pool->arenas[ARENA_OVERFLOW]);
	room = round_down(excess(room, busy(&device)), step);
	advise_overflow(&device, excess(round_up(size, step), room),
			margin_for(busy(&device) + size));
}

static void advice_append(struct pool *pool, uint64_t size)
{
	if (size > MAX_BLOCK)
		append("No block can be larger than %s.", SIZE(MAX_BLOCK));
	else if (pool->account->dev)
		advise_device(pool, size);
	else
		advise_pinned(pool->account, size);
}

static void append_largest_tags(const struct census *census)
{
	unsigned int listed = 0;

	for (const struct tally *t = census->tags; t->blocks && listed < TAGS_IN_MESSAGE; t++)
		if (t->tag)
			error_set("%s%s%s %s", cumoor_error(),
				  listed++ ? ", " : " (largest tags: ", tag_name(t->tag),
				  SIZE(t->bytes));
	if (listed)
		error_set("%s)", cumoor_error());
}

static void append_others(const struct bound *bound)
{
	if (bound->kind == BOUND_BUDGET)
		append("The job has a budget of %s on this card, of which its other processes hold %s.",
		       SIZE(bound->limit), SIZE(bound->others));
	else if (bound->others)
		append("The command's processes share a limit of %s, of which the others hold %s.",
		       SIZE(bound->limit), SIZE(bound->others));
}

static void append_largest_places(const struct census *census)
{
	const struct tally *t = census->places;

	for (int i = 0; t[i].blocks && i < PLACES_IN_MESSAGE; i++)
		append("%s%s from %s%s", i ? "" : "Largest places: ", SIZE(t[i].bytes),
		       place_name(t[i].place),
		       t[i + 1].blocks && i + 1 < PLACES_IN_MESSAGE ? "," : ".");
}

/* A @limit of 0 is the pools' own. */
static void say_full(struct memory *memory, uint64_t size, uint64_t limit)
{
	struct bound bound = holding_bound(&memory->holding);
	struct cumoor_stats stats;
	struct census census;
	uint64_t used;

	memory_stats_joint(memory, &stats);
	census_take_joint(memory, &census);
	used = census.sum.bytes;
	error_set("out of memory %s: asked for %s; %s in use of a %s limit", memory_where(memory).s,
		  SIZE(size), SIZE(used), SIZE(limit ?: stats.limit_bytes));
	append_largest_tags(&census);
	if (size <= excess(limit ?: stats.limit_bytes, used + bound.others))
		error_set("%s, with %s reserved", cumoor_error(), SIZE(stats.reserved_bytes));
	error_set("%s.", cumoor_error());
	if (size > bound.room)
		append_others(&bound);
	append_largest_places(&census);
}

void explain_full(struct pool *pool, size_t size, bool over_budget)
{
	if (over_budget && !pool->account->dev) {
		module_fail_budget(size);
		return;
	}
	say_full(pool->account->memory, size, 0);
	advice_append(pool, size);
}

void explain_refused_charge(struct memory *memory, uint64_t size, uint64_t limit)
{
	struct bound bound = holding_bound(&memory->holding);
	uint64_t total = memory->holding.bytes + size;
	uint64_t most = memory->dev ? memory->dev->info.memory_bytes : topology_memory();

	say_full(memory, size, limit);
	if (excess(bound.limit, bound.others) > limit)
		append("%s sets that limit.", limit_name(!memory->dev));
	else if (total + bound.others > most)
		append("No limit makes room, since there is only %s in all.", SIZE(most));
	else
		append("%s makes room.",
		       higher_bound(&bound, !memory->dev, total + margin_for(total), most).s);
	if (memory->dev && size > bound.room && bound.others)
		neighbours.name(memory->dev);
}
