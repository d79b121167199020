// SPDX-License-Identifier: MIT
#include "memory/pinned.h"

#include "memory/hostmem.h"
#include "memory/registry.h"
#include "sys/observer.h"
#include "sys/settings.h"
#include "sys/size.h"

atomic_bool pinned_has_unregistered;

static size_t piece_at(const struct region *region, size_t offset)
{
	uintptr_t addr = region->addr + offset;

	if (!region->in_pieces)
		return region->size;
	return min_u64(round_down(addr, PINNED_PIECE) + PINNED_PIECE - addr, region->size - offset);
}

static void unregister_up_to(const struct region *region, size_t end)
{
	for (size_t at = 0; at < end; at += piece_at(region, at))
		device_undo(region->registrar, host_unregister, (void *)(region->addr + at));
}

static int register_pieces(const struct region *region)
{
	for (size_t at = 0; at < region->size; at += piece_at(region, at)) {
		int err = device_call(region->registrar, host_register, (void *)(region->addr + at),
				      piece_at(region, at));

		if (err) {
			unregister_up_to(region, at);
			return fail_within(err, "cannot pin %s", SIZE(region->size));
		}
	}
	return 0;
}

/* Whole if possible, so that the caller's own copies work on any part of a block. */
static int region_register(struct region *region)
{
	int err = device_any(&region->registrar);

	if (err)
		return err;
	err = register_pieces(region);
	if (!err || region->size <= PINNED_PIECE)
		return err;
	region->in_pieces = true;
	return register_pieces(region);
}

/* The registration cache gives way to a pool, under memlock as under a budget. */
static int pin_for_pool(void *ptr, size_t size, struct pin *pin)
{
	int err = module_pin(ptr, size, "pinned pool", pin);

	if ((!err && pin->kind != PIN_UNACCOUNTED) || !registry_shed_cache())
		return err;
	module_unpin(pin);
	return module_pin(ptr, size, "pinned pool", pin);
}

static int region_pin(struct region *region)
{
	int err = pin_for_pool((void *)region->addr, region->size, &region->pin);

	if (err)
		return err;
	registry_forget((void *)region->addr, region->size);
	err = region_register(region);
	if (err)
		module_unpin(&region->pin);
	else if (region->memory->holding.count) /* those who share the limit may ask for it */
		neighbours.join(region->registrar);
	return err;
}

int pinned_region_map(struct region *region)
{
	void *ptr;
	int err = settings.pinning ? module_check_budget(region->size) : 0;

	if (err) {
		registry_shed_cache();
		err = module_try_budget(region->size);
	}
	if (!err)
		err = hostmem_map(region->node, region->size, region->inherited, &ptr);
	if (err)
		return err;
	region->addr = (uintptr_t)ptr;
	if (settings.pinning)
		err = region_pin(region);
	if (err)
		hostmem_unmap(ptr, region->size);
	return err;
}

void pinned_region_unmap(struct region *region)
{
	if (region->registrar)
		unregister_up_to(region, region->size);
	module_unpin(&region->pin);
	hostmem_unmap((void *)region->addr, region->size);
}

void pinned_regions_forget(struct memory *pinned, const struct cumoor_device *dev)
{
	struct region *region;

	mutex_lock(&pinned->lock);
	list_for_each(region, &pinned->regions, link) {
		if (region->registrar == dev) {
			region->registrar = NULL;
			pinned_has_unregistered = true;
		}
	}
	mutex_unlock(&pinned->lock);
}

int pinned_regions_register(struct memory *pinned)
{
	struct region *region;
	int err = 0;

	mutex_lock(&pinned->lock);
	list_for_each(region, &pinned->regions, link) {
		if (err || region->registrar)
			continue;
		err = region_register(region);
		if (err)
			region->registrar = NULL;
	}
	pinned_has_unregistered = err != 0;
	mutex_unlock(&pinned->lock);
	return err;
}

int pinned_charge(struct memory *pinned, size_t bytes, struct pin *pin)
{
	int err = pinned->reserved + bytes <= memory_pool_limit(pinned)
			  ? holding_charge(&pinned->holding, bytes)
			  : fail(-ENOMEM, "the pinned limit of %s is reached", SIZE(pinned->limit));

	if (err)
		return err;
	err = pin_for_pool(NULL, bytes, pin);
	if (err)
		holding_uncharge(&pinned->holding, bytes);
	else
		memory_add(pinned, bytes);
	return err;
}

void pinned_uncharge(struct pin *pin)
{
	struct memory *pinned;

	if (!memory_get(NULL, &pinned))
		memory_subtract(pinned, pin->size);
	module_unpin(pin);
}
