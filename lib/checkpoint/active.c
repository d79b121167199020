// SPDX-License-Identifier: MIT
#include "checkpoint/active.h"

#include <string.h>

#include "sys/lock.h"

static struct mutex lock;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static struct list saves = LIST_INIT(saves);
static _Atomic uint64_t exit_ns;

static bool any_in_background(void)
{
	const struct active_save *save;

	assert_held(&lock);
	list_for_each(save, &saves, link)
		if (save->background)
			return true;
	return false;
}

static void wait_at_exit(void)
{
	exit_ns = now_ns();
	mutex_lock(&lock);
	while (any_in_background())
		mutex_wait(&lock, &ended);
	mutex_unlock(&lock);
}

static void lock_for_fork(void)
{
	mutex_lock(&lock);
}

static void unlock_after_fork(void)
{
	mutex_unlock(&lock);
}

/* The child has none of their threads. */
static void forget_in_child(void)
{
	pthread_cond_init(&ended, NULL);
	list_init(&saves);
	unlock_after_fork();
}

static void watch_process(void)
{
	pthread_atfork(lock_for_fork, unlock_after_fork, forget_in_child);
	atexit(wait_at_exit);
}

/* Exit handlers run in reverse order, and the first save may have come before the driver. */
static void watch_driver(void)
{
	atexit(wait_at_exit);
}

void active_save_begin(struct active_save *save, bool with_driver)
{
	static pthread_once_t process = PTHREAD_ONCE_INIT, driver = PTHREAD_ONCE_INIT;

	pthread_once(&process, watch_process);
	if (with_driver)
		pthread_once(&driver, watch_driver);
	mutex_lock(&lock);
	list_append(&saves, &save->link);
	mutex_unlock(&lock);
}

void active_save_end(struct active_save *save)
{
	mutex_lock(&lock);
	list_remove(&save->link);
	pthread_cond_broadcast(&ended);
	mutex_unlock(&lock);
}

static bool is_first(const struct active_save *save)
{
	assert_held(&lock);
	for (const struct list *link = save->link.prev; link != &saves; link = link->prev)
		if (!strcmp(container_of(link, struct active_save, link)->target.s, save->target.s))
			return false;
	return true;
}

bool active_save_is_next(const struct active_save *save, uint64_t ns)
{
	bool next;

	mutex_lock(&lock);
	if (!is_first(save))
		mutex_wait_ns(&lock, &ended, ns);
	next = is_first(save);
	mutex_unlock(&lock);
	return next;
}

bool any_save_is_active(void)
{
	bool any;

	mutex_lock(&lock);
	any = !list_empty(&saves);
	mutex_unlock(&lock);
	return any;
}

uint64_t exit_wait_ns(void)
{
	uint64_t since = exit_ns;

	return since ? now_ns() - since + 1 : 0;
}
