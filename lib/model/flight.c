// SPDX-License-Identifier: MIT
#include "model/flight.h"

#include <string.h>

#include "sys/process.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static struct list flights = LIST_INIT(flights);
static _Atomic uint64_t exit_ns;

static bool any_in_background(void)
{
	const struct flight *flight;

	list_for_each(flight, &flights, link)
		if (flight->background)
			return true;
	return false;
}

static void wait_at_exit(void)
{
	exit_ns = now_ns();
	pthread_mutex_lock(&lock);
	while (any_in_background())
		pthread_cond_wait(&ended, &lock);
	pthread_mutex_unlock(&lock);
}

/* The child has none of their threads. */
static void forget_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	pthread_cond_init(&ended, NULL);
	list_init(&flights);
}

static void watch_process(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
	atexit(wait_at_exit);
}

/* Exit handlers run in reverse order, and the first save may have come before the driver. */
static void watch_driver(void)
{
	atexit(wait_at_exit);
}

void flight_begin(struct flight *flight, bool with_driver)
{
	static pthread_once_t process = PTHREAD_ONCE_INIT, driver = PTHREAD_ONCE_INIT;

	pthread_once(&process, watch_process);
	if (with_driver)
		pthread_once(&driver, watch_driver);
	pthread_mutex_lock(&lock);
	list_append(&flights, &flight->link);
	pthread_mutex_unlock(&lock);
}

void flight_end(struct flight *flight)
{
	pthread_mutex_lock(&lock);
	list_remove(&flight->link);
	pthread_cond_broadcast(&ended);
	pthread_mutex_unlock(&lock);
}

static bool is_first(const struct flight *flight)
{
	for (const struct list *link = flight->link.prev; link != &flights; link = link->prev)
		if (!strcmp(container_of(link, struct flight, link)->target.s, flight->target.s))
			return false;
	return true;
}

bool flight_is_next(const struct flight *flight, uint64_t ns)
{
	bool next;

	pthread_mutex_lock(&lock);
	if (!is_first(flight))
		cond_wait_ns(&ended, &lock, ns);
	next = is_first(flight);
	pthread_mutex_unlock(&lock);
	return next;
}

uint64_t flights_exit_wait_ns(void)
{
	uint64_t since = exit_ns;

	return since ? now_ns() - since + 1 : 0;
}
