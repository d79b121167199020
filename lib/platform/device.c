// SPDX-License-Identifier: MIT
#include "platform/device.h"

#include "platform/platform.h"
#include "sys/observer.h"
#include "sys/process.h"
#include "sys/rank.h"
#include "sys/settings.h"
#include "sys/topology.h"

struct traffic host_traffic[CUMOOR_DIRECTIONS];

static struct mutex lock; /* for starting and opening */
static const struct cumoor_platform *platform;
static _Atomic enum settings_use started_for;
static struct device_list logical;
static struct cumoor_device *_Atomic devices[MAX_DEVICES];

static int devices_map(const struct cumoor_platform *ops)
{
	int physical = 0, err = ops->init(&physical);

	if (err)
		return fail(err, "cannot start the %s platform: %s", ops->name,
			    platform_cause_take(err));
	if (physical <= 0)
		return fail(-ENODEV, "the %s platform shows no device", ops->name);

	logical = settings.devices;
	if (!logical.count)
		for (; logical.count < physical && logical.count < MAX_DEVICES; logical.count++)
			logical.ordinals[logical.count] = logical.count;
	for (int i = 0; i < logical.count; i++)
		if (logical.ordinals[i] >= physical)
			return fail(-ENODEV, "CUMOOR_DEVICES names device %d, but %s has only %d",
				    logical.ordinals[i], ops->name, physical);
	return 0;
}

static int start(enum settings_use use)
{
	const struct cumoor_platform *ops = platform;
	int err = settings_load_for(use);

	assert_held(&lock);
	if (err)
		return err;
	process_plug_streams();
	if (!platform) {
		topology_load();
		err = platform_choose(&ops) ?: devices_map(ops);
	}
	if (!err)
		err = observer.starting();
	if (err) {
		settings_reopen(started_for);
		return err;
	}
	if (settings.trace || settings.poison)
		atomic_fetch_or(&process_flags, PROCESS_DEBUGGING);
	if (!platform) {
		process_watch();
		platform = ops;
	}
	started_for = use;
	return 0;
}

int library_start_for(enum settings_use use)
{
	int err = process_check();

	if (err || started_for >= use)
		return err;
	mutex_lock(&lock);
	if (started_for < use)
		err = start(use);
	mutex_unlock(&lock);
	return err;
}

enum settings_use library_use(void)
{
	return started_for;
}

const struct cumoor_platform *library_platform(void)
{
	return platform;
}

int device_count(void)
{
	return logical.count;
}

static bool has_virtual_memory(const struct cumoor_platform *ops)
{
	return ops->address_reserve && ops->address_free && ops->page_create && ops->page_release &&
	       ops->page_map && ops->page_access && ops->page_unmap;
}

static int index_check(int index)
{
	int err = library_start();

	if (!err && (index < 0 || index >= logical.count))
		return fail(-ENODEV, "there is no device %d: the devices are 0 to %d", index,
			    logical.count - 1);
	return err;
}

static int describe(int index, struct cumoor_device_info *info)
{
	int err;

	*info = (struct cumoor_device_info){ .struct_size = sizeof(*info) };
	err = platform->describe(logical.ordinals[index], info);
	if (err)
		return fail(err, "cannot describe device %d: %s", index, platform_cause_take(err));
	info->ordinal = logical.ordinals[index];
	info->node = topology_pci_node(info->pci);
	if (!has_virtual_memory(platform))
		info->granularity = 0;
	return 0;
}

int cumoor_device_info(int index, struct cumoor_device_info *info)
{
	struct cumoor_device_info ours;
	int err = index_check(index);

	if (!err)
		err = describe(index, &ours);
	return err ? err : struct_copy_out(info, &ours);
}

static int device_add(int index)
{
	struct cumoor_device *dev;
	int err;

	assert_held(&lock);
	if (devices[index])
		return 0;
	dev = calloc(1, sizeof(*dev));
	if (!dev)
		return fail_no_memory();
	dev->ops = platform;
	dev->index = index;
	err = describe(index, &dev->info);
	if (err)
		free(dev);
	else
		devices[index] = dev;
	return err;
}

int device_on_card(int ordinal, struct cumoor_device **dev)
{
	int index = 0, err = 0;

	while (index < logical.count && logical.ordinals[index] != ordinal)
		index++;
	if (index == logical.count)
		return fail(-ENODEV, "card %d is not among CUMOOR_DEVICES", ordinal);
	if (!devices[index]) {
		mutex_lock(&lock);
		err = device_add(index);
		mutex_unlock(&lock);
	}
	*dev = devices[index];
	return err;
}

static bool is_open_for(const struct cumoor_device *dev, bool hold)
{
	return dev && dev->open && (dev->held || !hold);
}

/* Each open() takes a reference to the context, of which the device keeps one at most. */
static int open_context(struct cumoor_device *dev, bool hold)
{
	void *ctx;
	int err;

	assert_held(&lock);
	if (is_open_for(dev, hold))
		return 0;
	if (!hold && !dev->ops->release)
		return fail(-ENOTSUP, "the %s platform cannot borrow a context", dev->ops->name);
	err = device_result(dev, "open", dev->ops->open(dev->info.ordinal, &ctx));
	if (err)
		return err;
	if (!dev->ctx)
		dev->ctx = ctx;
	if (dev->held || !hold)
		dev->ops->release(ctx);
	dev->held |= hold;
	dev->open = true;
	return 0;
}

static int add_and_open(int index, bool hold)
{
	int err;

	mutex_lock(&lock);
	err = device_add(index) ?: open_context(devices[index], hold);
	mutex_unlock(&lock);
	return err;
}

/* A context takes memory of the card, but only the driver knows how much. */
int device_open(int index, bool hold)
{
	int err = is_open_for(devices[index], hold) ? 0 : add_and_open(index, hold);

	if (err == -ENOMEM && devices[index] && neighbours.make_room(devices[index], 1))
		err = add_and_open(index, hold);
	return err;
}

int cumoor_device_get(int index, struct cumoor_device **dev)
{
	int err = dev ? index_check(index) : fail_null();

	if (err)
		return err;
	err = device_open(index, true);
	*dev = err ? NULL : devices[index];
	return err;
}

struct cumoor_device *device_if_known(int index)
{
	return devices[index];
}

struct cumoor_device *device_if_open(int index)
{
	return is_open_for(devices[index], false) ? devices[index] : NULL;
}

struct cumoor_device *device_first_open(void)
{
	for (int i = 0; i < MAX_DEVICES; i++)
		if (device_if_open(i))
			return devices[i];
	return NULL;
}

int device_any(struct cumoor_device **dev)
{
	int own, err;

	*dev = device_first_open();
	if (*dev)
		return 0;
	/* A context on another rank's card would take its memory, or be refused. */
	err = library_start();
	own = rank_device();
	return err ? err : cumoor_device_get(own < logical.count ? own : 0, dev);
}

int device_check_from(const struct cumoor_device *dev, const char *caller)
{
	return dev ? process_check() : fail(-EINVAL, "%s: the device is NULL", caller);
}

void device_failed(const struct cumoor_device *dev, const char *op, int err)
{
	error_set("device %d: %s failed: %s", dev->index, op, platform_cause_take(err));
}

int device_private_stream(struct cumoor_device *dev, bool urgent, _Atomic cumoor_stream *kept)
{
	cumoor_stream made, none = NULL;
	int err;

	if (*kept)
		return 0;
	err = device_call(dev, stream_create, urgent, &made);
	if (!err && !atomic_compare_exchange_strong(kept, &none, made))
		device_undo(dev, stream_destroy, made);
	return err;
}

int device_refuse_capture(struct cumoor_device *dev, cumoor_stream s, const char *what)
{
	uint64_t capture;
	int err = device_call(dev, stream_capture, s, &capture);

	if (!err && capture)
		return fail(-ENOTSUP, "%s is not possible while the stream captures a graph", what);
	return err;
}

int cumoor_device_available(struct cumoor_device *dev, uint64_t *bytes)
{
	int err = bytes ? device_check(dev) : fail_null();

	return err ? err : device_call(dev, available, bytes);
}

int cumoor_device_platform(struct cumoor_device *dev, const struct cumoor_platform **ops,
			   void **ctx)
{
	if (!dev || !ops || !ctx)
		return fail_null();
	*ops = dev->ops;
	*ctx = dev->ctx;
	return 0;
}
