// SPDX-License-Identifier: MIT
/*
 * A program that sets a handler may keep the one that it found, which is ours, and later call it or
 * put it back. So each action that we have displaced has an entry point of its own, which stands
 * for that action for good.
 */
#include "share/suspension/handlers.h"

#include <errno.h>
#include <signal.h>

#include "sys/util.h"

#define SLOTS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)

typedef void (*entry_fn)(int signal, siginfo_t *info, void *context);

struct signals_heard signals_heard;

static void handle(size_t slot, int signal, siginfo_t *info, void *context);

#define DEFINE_ENTRY(slot)                                                   \
	static void entry_##slot(int signal, siginfo_t *info, void *context) \
	{                                                                    \
		handle(slot, signal, info, context);                         \
	}
#define NAME_ENTRY(slot) entry_##slot,

SLOTS(DEFINE_ENTRY)
static const entry_fn entries[] = { SLOTS(NAME_ENTRY) };

/* Each is written once, before its entry point is first installed. */
static struct sigaction displaced[ARRAY_SIZE(entries)];
static size_t displaced_count;

/* ARRAY_SIZE(entries) if it is not ours. */
static size_t slot_of(const struct sigaction *action)
{
	size_t slot = 0;

	while (slot < ARRAY_SIZE(entries) && action->sa_sigaction != entries[slot])
		slot++;
	return slot;
}

static bool has_handler(const struct sigaction *action)
{
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void handle(size_t slot, int signal, siginfo_t *info, void *context)
{
	const struct sigaction *theirs = &displaced[slot];
	struct sigaction now;
	int saved = errno;
	bool in_front = !sigaction(signal, NULL, &now) && slot_of(&now) == slot;
	bool deferred = in_front && signal == SIGTSTP;

	signals_heard.continued = deferred ? false : signals_heard.continued || signal == SIGCONT;
	if (deferred) {
		signals_heard.from_terminal =
			now.sa_flags & SA_SIGINFO && info->si_code == SI_KERNEL;
		signals_heard.stop = true;
	}
	sem_post(&signals_heard.any);
	errno = saved;
	if (deferred || !has_handler(theirs))
		return;
	if (theirs->sa_flags & SA_SIGINFO)
		theirs->sa_sigaction(signal, info, context);
	else
		theirs->sa_handler(signal);
}

static size_t slot_for(const struct sigaction *action)
{
	for (size_t slot = 0; slot < displaced_count; slot++)
		if (displaced[slot].sa_handler == action->sa_handler &&
		    displaced[slot].sa_flags == action->sa_flags)
			return slot;
	if (displaced_count == ARRAY_SIZE(entries))
		return displaced_count;
	displaced[displaced_count] = *action;
	return displaced_count++;
}

/* If the program has set another since @expected was read, that one stands. */
static void replace(int signal, const struct sigaction *expected, const struct sigaction *action)
{
	struct sigaction found;

	if (!sigaction(signal, action, &found) && found.sa_handler != expected->sa_handler)
		sigaction(signal, &found, NULL);
}

void handler_install(int signal)
{
	struct sigaction theirs, ours;
	size_t slot;

	if (sigaction(signal, NULL, &theirs) || slot_of(&theirs) < ARRAY_SIZE(entries) ||
	    (signal == SIGTSTP && theirs.sa_handler == SIG_IGN))
		return;
	slot = slot_for(&theirs);
	if (slot == ARRAY_SIZE(entries))
		return;
	ours = theirs;
	ours.sa_sigaction = entries[slot];
	ours.sa_flags = SA_SIGINFO | (has_handler(&theirs) ? theirs.sa_flags : SA_RESTART);
	if (signal == SIGTSTP) /* their handler has yet to have its one turn */
		ours.sa_flags &= ~SA_RESETHAND;
	replace(signal, &theirs, &ours);
}

void handler_remove(int signal)
{
	struct sigaction now;

	if (!sigaction(signal, NULL, &now) && slot_of(&now) < ARRAY_SIZE(entries))
		replace(signal, &now, &displaced[slot_of(&now)]);
}
