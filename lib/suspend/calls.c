// SPDX-License-Identifier: MIT
/* The calls by which a program suspends and resumes its own memory. */

#include "platform/pause.h"
#include "suspend/drain.h"
#include "suspend/move.h"
#include "sys/process.h"

#define RETRY_NS (100 * NS_PER_MS)

static int order_init(struct order *order, const char *tag)
{
	int err = process_check();

	*order = (struct order){ .tag = tag ? tag_find(tag) : EVERY_TAG };
	if (!err && tag && order->tag < 0)
		return fail(-ENOENT, "the tag \"%.200s\" has never been set", tag);
	return err;
}

int cumoor_suspend(struct cumoor_device *dev, const char *tag, unsigned int flags)
{
	struct order order;
	struct moves moves;
	int err = order_init(&order, tag);

	if (err)
		return err;
	if (flags & ~CUMOOR_SUSPEND_DISCARD)
		return fail(-EINVAL, "cumoor_suspend: unknown flags in %#x", flags);
	order.discard = flags & CUMOOR_SUSPEND_DISCARD;
	moves_init(&moves, dev, order);
	err = moves_check(&moves) ?: pause_begin(UINT64_MAX);
	if (err)
		return err;
	err = moves_out(&moves, UINT64_MAX, &(struct suspended){ 0 });
	pause_end();
	return err;
}

static int try_resume(const struct cumoor_device *dev, struct order order)
{
	struct moves moves;

	PAUSE_SCOPE();
	moves_init(&moves, dev, order);
	return moves_back(&moves, &(struct suspended){ 0 });
}

int cumoor_resume(struct cumoor_device *dev, const char *tag, uint64_t wait_ns)
{
	uint64_t deadline = deadline_after(wait_ns);
	struct order order;
	int err = order_init(&order, tag);

	while (!err && (err = try_resume(dev, order)) == -ENOMEM && now_ns() < deadline) {
		sleep_ns(min_u64(excess(deadline, now_ns()), RETRY_NS));
		err = process_check();
	}
	return err;
}
