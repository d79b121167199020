// SPDX-License-Identifier: MIT
/*
 * The signal is put off until the memory has moved, since a process that has stopped can move
 * nothing. The thread asks through the control channel like any other client.
 */
#include "share/suspension/stop.h"

#include <signal.h>
#include <unistd.h>

#include "cumoor.h"
#include "cumoor_stats.h"
#include "share/suspension/handlers.h"
#include "suspend/process.h"
#include "sys/log.h"
#include "sys/settings.h"
#include "sys/thread.h"

#define TICK_NS (100 * NS_PER_MS)
#define PATIENCE_NS (5 * NS_PER_S)
#define STOP_WITHIN_NS (2 * NS_PER_S)

static void wait_for_tick(void)
{
	struct timespec until = timespec_of(now_ns() + TICK_NS);

	sem_clockwait(&signals_heard.any, CLOCK_MONOTONIC, &until);
}

/*
 * Slurm's signal stops nobody, and a freeze follows it. But after Ctrl-Z a program whose handler
 * does not stop it gets no `fg`. And one that takes SIGCONT with sigwait() can tell only by the
 * clock that it has been stopped.
 */
static void wait_until_continued(void)
{
	uint64_t start = now_ns(), last = start;

	while (!signals_heard.continued && process_state() != CUMOOR_STATS_RUNNING) {
		handler_install(SIGCONT);
		wait_for_tick();
		if (now_ns() - (signals_heard.from_terminal ? start : last) > STOP_WITHIN_NS)
			return;
		last = now_ns();
	}
}

/* Whether this has suspended it. As in the kernel, a SIGCONT cancels a stop that is pending. */
static bool suspend_and_stop(int self)
{
	bool running = process_state() == CUMOOR_STATS_RUNNING;

	if (running && cumoor_processes_suspend(&self, 1, PATIENCE_NS, NULL))
		log_message("stopping without freeing the card: %s", cumoor_error());
	handler_remove(SIGTSTP);
	signals_heard.stop = false;
	if (!signals_heard.continued)
		kill(self, SIGTSTP);
	sleep_ns(signals_heard.continued ? 0 : TICK_NS);
	wait_until_continued();
	return running;
}

static void *watch_for_good(void *unused)
{
	bool owes_resume = false, has_warned = false;
	int self = getpid();

	for (;; wait_for_tick()) {
		if (signals_heard.stop)
			owes_resume |= suspend_and_stop(self);
		handler_install(SIGCONT);
		handler_install(SIGTSTP);
		owes_resume = owes_resume && process_state() != CUMOOR_STATS_RUNNING &&
			      cumoor_processes_resume(&self, 1, 0, NULL);
		if (owes_resume && !has_warned)
			log_message("waiting to resume: %s", cumoor_error());
		has_warned = owes_resume;
	}
	return NULL;
}

/* For a forked child too, which has no thread to stop it. */
static void remove_handlers(void)
{
	handler_remove(SIGTSTP);
	handler_remove(SIGCONT);
}

void stops_watch(void)
{
	pthread_t thread;
	bool wanted;

	settings_lock();
	wanted = settings.suspend_on_stop;
	settings_unlock();
	if (!wanted || sem_init(&signals_heard.any, 0, 0) ||
	    pthread_atfork(NULL, NULL, remove_handlers))
		return;
	handler_install(SIGCONT);
	handler_install(SIGTSTP);
	if (!thread_start(&thread, "cumoor-stop", NULL, watch_for_good, NULL)) {
		pthread_detach(thread);
		return;
	}
	remove_handlers();
	log_message("a stop will not free the card: %s", cumoor_error());
}
