// SPDX-License-Identifier: MIT
/* Telling the caller's hooks about memory as it comes and goes. */

#include "memory/page.h"
#include "platform/cuda/libcuda.h"
#include "sys/topology.h"

struct hook {
	struct list link;
	cumoor_hook_fn fn;
	void *data;
};

static void hook_call(const struct hook *hook, const struct cumoor_region *event)
{
	if (cumoor_layer_call_hook)
		cumoor_layer_call_hook(hook->fn, event, hook->data);
	else
		hook->fn(event, hook->data);
}

static void hook_fire(const struct hook *hook, const struct region *region, uintptr_t addr,
		      size_t size, bool mapped)
{
	size_t step = region->page_size ? region->page_size : size;

	for (uintptr_t at = addr; at < addr + size; at += step) {
		const struct page *page = region->page_size ? *page_at(region, at) : NULL;
		struct cumoor_region event = { sizeof(event), (void *)at, step, region->node,
					       mapped };

		if (page && page->host)
			event.node = topology_usable_node(region->memory->dev->info.node);
		if (page || !region->page_size)
			hook_call(hook, &event);
	}
}

void hooks_fire(const struct region *region, uintptr_t addr, size_t size, bool mapped)
{
	const struct hook *hook;

	assert_held(&region->memory->lock);
	list_for_each(hook, &region->memory->hooks, link)
		hook_fire(hook, region, addr, size, mapped);
}

static void hook_fire_for_all(const struct hook *hook, const struct memory *memory, bool mapped)
{
	const struct region *region;

	list_for_each(region, &memory->regions, link)
		hook_fire(hook, region, region->addr, region->size, mapped);
}

int cumoor_hook_add(struct cumoor_device *dev, cumoor_hook_fn fn, void *data)
{
	struct memory *memory;
	struct hook *hook;
	int err = fn ? memory_get(dev, &memory) : fail_null();

	if (err)
		return err;
	hook = malloc(sizeof(*hook));
	if (!hook)
		return fail_no_memory();
	*hook = (struct hook){ .fn = fn, .data = data };
	mutex_lock(&memory->lock);
	list_append(&memory->hooks, &hook->link);
	hook_fire_for_all(hook, memory, true);
	mutex_unlock(&memory->lock);
	return 0;
}

static int hook_remove(struct memory *memory, cumoor_hook_fn fn, const void *data)
{
	struct hook *hook;

	list_for_each(hook, &memory->hooks, link) {
		if (hook->fn != fn || hook->data != data)
			continue;
		hook_fire_for_all(hook, memory, false);
		list_remove(&hook->link);
		free(hook);
		return 0;
	}
	return fail(-ENOENT, "there is no such hook");
}

int cumoor_hook_remove(struct cumoor_device *dev, cumoor_hook_fn fn, void *data)
{
	struct memory *memory;
	int err = memory_get(dev, &memory);

	if (err)
		return err;
	mutex_lock(&memory->lock);
	err = hook_remove(memory, fn, data);
	mutex_unlock(&memory->lock);
	return err;
}
