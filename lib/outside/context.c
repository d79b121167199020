// SPDX-License-Identifier: MIT
/* Living in a primary context that the program may reset or release. */

#include "memory/pinned.h"
#include "memory/registry.h"
#include "pool/arena.h"
#include "share/control/server.h"
#include "stage/stager.h"
#include "sys/process.h"

static struct cumoor_device *open_on_card(int index, int ordinal)
{
	struct cumoor_device *dev = device_if_open(index);

	return dev && dev->info.ordinal == ordinal ? dev : NULL;
}

int cumoor_context_borrow(int ordinal, struct cumoor_device **dev)
{
	int err = dev ? library_start() : fail_null();

	if (!err)
		err = device_on_card(ordinal, dev);
	return err ? err : device_open((*dev)->index, false);
}

static void device_forget(struct cumoor_device *dev)
{
	dev->open = false;
	/* A reset may have dropped its reference. If not, holding a second does no harm. */
	dev->held = false;
	if (dev->gc)
		gc_context_lost(dev->gc);
	stager_forget(dev);
	registry_forget_device(dev);
	if (pinned_account)
		pinned_regions_forget(pinned_account->memory, dev);
	if (dev->account)
		cumoor_trim(dev, 0);
}

static void end_and_forget(int ordinal, bool (*end)(void *data), void *data)
{
	assert_held(&control_serving);
	for (int i = 0; i < MAX_DEVICES; i++)
		if (open_on_card(i, ordinal))
			stager_wait_for_sleep(open_on_card(i, ordinal));
	if (!end(data))
		return;
	for (int i = 0; i < MAX_DEVICES; i++)
		if (open_on_card(i, ordinal))
			device_forget(open_on_card(i, ordinal));
	if (!pinned_has_unregistered)
		return;
	cumoor_trim(NULL, 0);
	/* Another device may be using what is left. */
	if (device_first_open())
		pinned_regions_register(pinned_account->memory);
}

int cumoor_context_end(int ordinal, bool (*end)(void *data), void *data)
{
	if (!end)
		return fail_null();
	if (process_check()) {
		end(data);
		return 0;
	}
	mutex_lock(&control_serving);
	end_and_forget(ordinal, end, data);
	mutex_unlock(&control_serving);
	return 0;
}
