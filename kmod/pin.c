// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Nothing reads or writes through these pins: a device's driver takes its own for DMA. So pages
 * are released without being marked dirty.
 */
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "client.h"
#include "numa.h"
#include "pin.h"
#include "sysfs/dir.h"
#include "sysfs/sysfs.h"

/* Pages between two chances to reschedule or be killed. */
#define BATCH_PAGES 4096UL

/* The first try often invalidates its own range, by breaking copy-on-write or by migrating. */
#define PIN_TRIES 3

static void pin_set_state(struct cumoor_pin *pin, u32 state)
{
	WRITE_ONCE(pin->client->states[pin->id], state);
}

static bool pin_invalidate(struct mmu_interval_notifier *notifier,
			   const struct mmu_notifier_range *range, unsigned long seq)
{
	struct cumoor_pin *pin = container_of(notifier, struct cumoor_pin, notifier);

	/* fork() and mprotect() change rights but not pages. A later copy has its own event. */
	if (range->event == MMU_NOTIFY_PROTECTION_VMA ||
	    range->event == MMU_NOTIFY_PROTECTION_PAGE || range->event == MMU_NOTIFY_SOFT_DIRTY)
		return true;

	spin_lock(&pin->client->state_lock);
	mmu_interval_set_seq(notifier, seq);
	pin_set_state(pin, CUMOOR_STATE_STALE);
	spin_unlock(&pin->client->state_lock);
	return true;
}

static const struct mmu_interval_notifier_ops pin_notifier_ops = {
	.invalidate = pin_invalidate,
};

static void release_batches(struct page **pages, unsigned long count)
{
	unsigned long done;

	for (done = 0; done < count; done += BATCH_PAGES) {
		unpin_user_pages(pages + done, min(count - done, BATCH_PAGES));
		cond_resched();
	}
}

static int pin_batch(struct cumoor_pin *pin, unsigned long first, unsigned int gup_flags)
{
	int count;

	if (fatal_signal_pending(current))
		return -EINTR;

	count = pin_user_pages_fast(pin->start + (first << PAGE_SHIFT),
				    min(pin->page_count - first, BATCH_PAGES), gup_flags,
				    pin->pages + first);

	/* EOPNOTSUPP is for DAX files, which allow no long-term pin. */
	return !count || count == -EOPNOTSUPP ? -EFAULT : count;
}

static int pin_batches(struct cumoor_pin *pin, unsigned int gup_flags)
{
	unsigned long done = 0;

	while (done < pin->page_count) {
		int count = pin_batch(pin, done, gup_flags);

		if (count < 0) {
			release_batches(pin->pages, done);
			return count;
		}
		done += count;
		cond_resched();
	}
	return 0;
}

/* Live if nothing has invalidated the range since @seq was read, and stale otherwise. */
static bool pin_settle(struct cumoor_pin *pin, unsigned long seq)
{
	bool live;

	spin_lock(&pin->client->state_lock);
	live = !mmu_interval_read_retry(&pin->notifier, seq);
	pin_set_state(pin, live ? CUMOOR_STATE_LIVE : CUMOOR_STATE_STALE);
	spin_unlock(&pin->client->state_lock);
	return live;
}

/* A range that keeps changing gives a stale pin, as if it had changed just after the call. */
static int pin_until_settled(struct cumoor_pin *pin, unsigned int gup_flags)
{
	int tries = PIN_TRIES;

	for (;;) {
		unsigned long seq = mmu_interval_read_begin(&pin->notifier);
		int err = pin_batches(pin, gup_flags);

		if (err || pin_settle(pin, seq) || !--tries)
			return err;
		release_batches(pin->pages, pin->page_count);
	}
}

/* One pinned page keeps the whole of its huge page in memory, so all of that counts. */
static u64 pin_count_nodes(struct cumoor_pin *pin)
{
	struct page *last_head = NULL;
	unsigned long i, last_pfn = 0;
	u64 bytes = 0;

	for (i = 0; i < pin->page_count; i++) {
		struct page *head = compound_head(pin->pages[i]);
		unsigned long pfn = page_to_pfn(pin->pages[i]);

		if (head != last_head || pfn != last_pfn + 1) {
			pin->node_bytes[page_to_nid(head)] += page_size(head);
			bytes += page_size(head);
		}
		last_head = head;
		last_pfn = pfn;
		if (i % BATCH_PAGES == 0)
			cond_resched();
	}
	return bytes;
}

static int pin_charge_rest(struct cumoor_pin *pin)
{
	struct cumoor_holding rest = { .pinned_bytes = pin_count_nodes(pin) - pin->bytes };
	int err = rest.pinned_bytes ? cumoor_account_take(&pin->client->account, NULL, rest) : 0;

	if (!err)
		pin->bytes += rest.pinned_bytes;
	return err;
}

static void pin_unwatch(struct cumoor_pin *pin)
{
	mmu_interval_notifier_remove(&pin->notifier);
	pin_set_state(pin, CUMOOR_STATE_FREE);
}

static int pin_get_pages(struct cumoor_pin *pin, bool read_only)
{
	int err;

	pin->pages = kvmalloc_array(pin->page_count, sizeof(*pin->pages),
				    GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!pin->pages)
		return -ENOMEM;

	err = mmu_interval_notifier_insert(&pin->notifier, current->mm, pin->start,
					   pin->page_count << PAGE_SHIFT, &pin_notifier_ops);
	if (err)
		goto free;
	err = pin_until_settled(pin, FOLL_LONGTERM | (read_only ? 0 : FOLL_WRITE));
	if (err)
		goto unwatch;
	err = pin_charge_rest(pin);
	if (err)
		goto release;

	cumoor_numa_add(pin->node_bytes);
	return 0;

release:
	release_batches(pin->pages, pin->page_count);
unwatch:
	pin_unwatch(pin);
free:
	kvfree(pin->pages);
	return err;
}

static void pin_put_pages(struct cumoor_pin *pin)
{
	pin_unwatch(pin);
	release_batches(pin->pages, pin->page_count);
	cumoor_numa_sub(pin->node_bytes);
	kvfree(pin->pages);
}

static struct cumoor_pin *pin_alloc(const struct cumoor_ioc_pin *request)
{
	const u64 highest_end = ULONG_MAX & PAGE_MASK;
	struct cumoor_pin *pin;
	unsigned long address;

	if (request->size > highest_end || request->address > highest_end - request->size)
		return ERR_PTR(-EOVERFLOW);

	/* The notifier is told of addresses without their tags. */
	address = untagged_addr((unsigned long)request->address);
	if (!access_ok((void __user *)address, request->size))
		return ERR_PTR(-EFAULT);

	pin = kzalloc(struct_size(pin, node_bytes, nr_node_ids), GFP_KERNEL_ACCOUNT);
	if (!pin)
		return ERR_PTR(-ENOMEM);

	pin->start = address & PAGE_MASK;
	pin->page_count = (PAGE_ALIGN(address + request->size) - pin->start) >> PAGE_SHIFT;
	pin->bytes = (u64)pin->page_count << PAGE_SHIFT;
	strscpy(pin->label, request->label, sizeof(pin->label));
	INIT_LIST_HEAD(&pin->dirs);
	return pin;
}

static struct cumoor_holding pin_holding(const struct cumoor_pin *pin)
{
	return (struct cumoor_holding){ .pins = 1, .pinned_bytes = pin->bytes };
}

struct cumoor_pin *cumoor_pin_create(struct cumoor_client *client,
				     const struct cumoor_ioc_pin *request)
{
	struct cumoor_pin *pin = pin_alloc(request);
	int err;

	if (IS_ERR(pin))
		return pin;

	err = ida_alloc_max(&client->pin_ids, CUMOOR_MAX_PINS - 1, GFP_KERNEL_ACCOUNT);
	if (err < 0)
		goto free;
	pin->id = err;
	pin->client = client;

	/* Charge first, so that a limit also bounds the work and memory of a pin in progress. */
	err = cumoor_account_take(&client->account, NULL, pin_holding(pin));
	if (err)
		goto free_id;
	err = pin_get_pages(pin, request->flags & CUMOOR_PIN_READ_ONLY);
	if (err)
		goto uncharge;
	return pin;

uncharge:
	cumoor_account_return(&client->account, NULL, pin_holding(pin));
free_id:
	ida_free(&client->pin_ids, pin->id);
free:
	kfree(pin);
	return ERR_PTR(err);
}

void cumoor_pin_destroy(struct cumoor_pin *pin)
{
	struct cumoor_client *client = pin->client;

	cumoor_dirs_remove(&pin->dirs);
	pin_put_pages(pin);
	cumoor_account_return(&client->account, NULL, pin_holding(pin));
	ida_free(&client->pin_ids, pin->id);
	kfree(pin);
}

int cumoor_pin_publish(struct cumoor_pin *pin)
{
	int err = cumoor_sysfs_add_pin(pin);

	if (err)
		return err;
	return xa_insert(&pin->client->pins, pin->id, pin, GFP_KERNEL_ACCOUNT);
}

int cumoor_unpin(struct cumoor_client *client, u32 id)
{
	struct cumoor_pin *pin = xa_erase(&client->pins, id);

	if (!pin)
		return -ENOENT;
	cumoor_pin_destroy(pin);
	return 0;
}

void cumoor_unpin_all(struct cumoor_client *client)
{
	struct cumoor_pin *pin;
	unsigned long id;

	xa_for_each(&client->pins, id, pin)
		cumoor_unpin(client, id);
}
