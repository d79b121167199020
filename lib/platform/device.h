/* SPDX-License-Identifier: MIT */
/* Logical devices, and calling the platform's table for one. */
#ifndef CUMOOR_PLATFORM_DEVICE_H
#define CUMOOR_PLATFORM_DEVICE_H

#include "cumoor.h"
#include "sys/error.h"
#include "sys/lock.h"
#include "sys/settings.h"

struct traffic {
	_Atomic uint64_t bytes, ns;
	_Atomic uint64_t counted_ns; /* the time up to which staging has counted ns */
};

/* The layers above keep their state here, and make it at first need. */
struct cumoor_device {
	const struct cumoor_platform *ops;
	void *ctx;
	int index;
	struct cumoor_device_info info;
	atomic_bool open; /* `ctx` may be used */
	atomic_bool held; /* it keeps that alive; else it has only borrowed it */
	struct gc *_Atomic gc;
	struct account *_Atomic account;
	struct stager *_Atomic stager;
	struct traffic traffic[CUMOOR_DIRECTIONS];
};

/* Between files and host memory, which is no device's. */
extern struct traffic host_traffic[CUMOOR_DIRECTIONS];

/* Read the settings and choose the platform, if this is the library's first use. */
int library_start_for(enum settings_use use);

static inline int library_start(void)
{
	return library_start_for(FOR_ALL);
}

/* FOR_A_LOOK until it has started. */
enum settings_use library_use(void);

/* These are valid once it has started. */
const struct cumoor_platform *library_platform(void);
int device_count(void);

/* The first device on a card, which need not be open. */
int device_on_card(int ordinal, struct cumoor_device **dev);

/* Unless it is to @hold the context, the caller keeps that alive. */
int device_open(int index, bool hold);

/* The device @index, below MAX_DEVICES, or NULL if nobody has asked for it, or it is not open. */
struct cumoor_device *device_if_known(int index);
struct cumoor_device *device_if_open(int index);
struct cumoor_device *device_first_open(void);

/* Some open device, for operations that concern all of them. Opens the rank's if none is. */
int device_any(struct cumoor_device **dev);

/* How every public call on a device begins. */
#define device_check(dev) device_check_from(dev, __func__)
int device_check_from(const struct cumoor_device *dev, const char *caller);

void device_failed(const struct cumoor_device *dev, const char *op, int err);

static inline int device_result(const struct cumoor_device *dev, const char *op, int err)
{
	if (unlikely(err) && err != -EAGAIN)
		device_failed(dev, op, err);
	return err;
}

/* Run an operation of the table. A failure leaves its message. */
#define device_call(dev, op, ...) \
	(assert_may_block(), device_result(dev, #op, (dev)->ops->op((dev)->ctx, __VA_ARGS__)))

/* For undoing: the message stays that of the failure being cleaned up after. */
#define device_undo(dev, op, ...) ((void)(dev)->ops->op((dev)->ctx, __VA_ARGS__))

/* See that *@kept holds a stream for the library's own use, making one if it is still NULL. */
int device_private_stream(struct cumoor_device *dev, bool urgent, _Atomic cumoor_stream *kept);

/* -ENOTSUP, saying that @what cannot be captured, if @s is capturing. */
int device_refuse_capture(struct cumoor_device *dev, cumoor_stream s, const char *what);

#endif
