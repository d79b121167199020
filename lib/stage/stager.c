// SPDX-License-Identifier: MIT
#include "stage/stager.h"

#include "platform/pause.h"
#include "stage/workers/worker.h"
#include "sys/process.h"
#include "sys/settings.h"
#include "sys/topology.h"

/* Together, threads copy as little as 3 GB/s each out of the page cache, and these fill PCIe 5. */
#define DEFAULT_WORKERS 14

#define SLEEP_POLL_NS (50 * NS_PER_US)

struct stager {
	struct dispatcher dispatcher;
	cpu_set_t cpus;
	unsigned int max_workers;
	/* Guarded by the dispatcher's lock, and constant once that is stopping. */
	struct worker *workers[MAX_WORKERS];
	unsigned int worker_count;
};

static struct mutex creating;

/* Between files and host memory. It pins nothing, so it works when pinned memory is full. */
static struct stager *_Atomic host_stager;

static void stager_stop(struct stager *stager)
{
	struct error_text before;

	error_save(&before);
	dispatcher_stop(&stager->dispatcher);
	for (unsigned int w = 0; w < stager->worker_count; w++)
		worker_join(stager->workers[w]);
	error_restore(&before);
}

/* No worker may be inside the driver when that is taken down. */
static void stagers_stop(void)
{
	for (int i = 0; i < MAX_DEVICES; i++)
		if (device_if_known(i) && device_if_known(i)->stager)
			stager_stop(device_if_known(i)->stager);
	if (host_stager)
		stager_stop(host_stager);
}

static int stager_new(struct cumoor_device *dev, struct stager **out)
{
	int err = settings.io == IO_URING ? ring_probe() : 0;
	struct stager *stager;
	unsigned int cpus;

	if (err)
		return fail_errno(err, "CUMOOR_IO is uring, but io_uring is refused");
	stager = calloc(1, sizeof(*stager));
	if (!stager)
		return fail_no_memory();
	dispatcher_init(&stager->dispatcher, dev);
	cpus = topology_cpus_near(dev ? dev->info.node : -1, &stager->cpus);
	stager->max_workers =
		settings.io_threads ? settings.io_threads : min_u64(cpus, DEFAULT_WORKERS);
	*out = stager;
	return 0;
}

static int stager_get(struct cumoor_device *dev, struct stager **stager)
{
	struct stager *_Atomic *home = dev ? &dev->stager : &host_stager;
	int err = 0;

	mutex_lock(&creating);
	*stager = *home;
	if (!*stager) {
		err = stager_new(dev, stager);
		*home = *stager;
		process_at_exit(EXIT_STAGING, stagers_stop);
	}
	mutex_unlock(&creating);
	return err;
}

int stager_hold(struct cumoor_device *dev, struct stager **out)
{
	struct stager *stager;
	int err = dev ? stager_get(dev, &stager) : stager_new(NULL, &stager);

	if (err)
		return err;
	err = slots_acquire(&stager->dispatcher.slots, dev, stager->max_workers);
	if (!err)
		*out = stager;
	else if (!dev)
		free(stager);
	return err;
}

void stager_drop(struct stager *stager)
{
	slots_release(&stager->dispatcher.slots);
	if (stager->dispatcher.dev)
		return;
	stager_stop(stager);
	free(stager);
}

/* After a transfer is done, its workers still wait for their last copies. */
static bool is_winding_down(struct stager *stager)
{
	struct dispatcher *dispatcher = &stager->dispatcher;
	bool idle, awake;

	mutex_lock(&dispatcher->slots.lock);
	idle = !dispatcher->slots.clients;
	mutex_unlock(&dispatcher->slots.lock);
	mutex_lock(&dispatcher->lock);
	awake = !dispatcher->stopping &&
		(unsigned int)__builtin_popcountll(dispatcher->asleep) < stager->worker_count;
	mutex_unlock(&dispatcher->lock);
	return idle && awake;
}

void stager_wait_for_sleep(struct cumoor_device *dev)
{
	while (dev->stager && is_winding_down(dev->stager))
		sleep_ns(SLEEP_POLL_NS);
}

void stager_forget(struct cumoor_device *dev)
{
	struct stager *stager = atomic_exchange(&dev->stager, NULL);

	if (stager)
		stager_stop(stager);
	free(stager);
}

/* Fewer workers than wanted are only slower. */
static int start_workers(struct stager *stager, unsigned int wanted)
{
	int err = 0;

	assert_held(&stager->dispatcher.lock);
	if (stager->dispatcher.stopping)
		return fail(-ESHUTDOWN, "the process is exiting");
	while (stager->worker_count < wanted && !err) {
		err = worker_start(&stager->dispatcher, stager->worker_count, &stager->cpus,
				   &stager->workers[stager->worker_count]);
		stager->worker_count += !err;
	}
	return stager->worker_count ? 0 : err;
}

static int submit(struct stager *stager, struct transfer *transfer)
{
	int err = stager ? 0 : stager_get(transfer_device(transfer), &stager);
	struct dispatcher *dispatcher;

	if (err)
		return err;
	dispatcher = &stager->dispatcher;
	err = fence_set_reserve(&transfer->copies, stager->max_workers);
	if (!err)
		err = slots_acquire(&dispatcher->slots, dispatcher->dev, stager->max_workers);
	if (err)
		return err;
	mutex_lock(&dispatcher->lock);
	err = start_workers(stager, workers_for(dispatcher, transfer));
	if (!err)
		dispatcher_add(dispatcher, transfer);
	mutex_unlock(&dispatcher->lock);
	if (err)
		slots_release(&dispatcher->slots);
	return err;
}

/* The worker that completes the transfer drops its hold. */
int stager_submit(struct stager *stager, struct transfer *transfer)
{
	int err;

	pause_hold();
	err = submit(stager, transfer);
	if (err)
		pause_drop();
	return err;
}
