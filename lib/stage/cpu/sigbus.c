// SPDX-License-Identifier: MIT
/*
 * A process has one action for SIGBUS, and it is the program's. We borrow it only while a guarded
 * call is running, and pass on every signal that is not ours. So a handler that the program sets
 * between two loads never meets this one.
 *
 * One that it sets during a call replaces ours, and may remember ours as the one to pass signals
 * to. Borrowing from that handler would send a signal round in a circle. So from then on we guard
 * nothing, unless the program puts ours back.
 */
#include "stage/cpu/sigbus.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sys/lock.h"
#include "sys/log.h"

struct guard {
	uintptr_t start;
	size_t size;
	sigjmp_buf escape;
};

static struct mutex lock;
static unsigned int borrowers;
static bool installed; /* and not taken out by us, though it may have been replaced */

/* Not _Thread_local: in a library, a thread's first use of that may call malloc(). */
static pthread_key_t guard_key;
static bool has_key;

static struct sigaction theirs; /* the program's action, to put back */

/* What the handler needs of that. It takes no lock, and may still run at the next borrowing. */
static void (*_Atomic their_handler)(int number, siginfo_t *info, void *context);
static atomic_bool their_handler_resets;

static void restore_default(void)
{
	sigaction(SIGBUS, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
}

/* As opposed to a signal that a process sent, or the kernel's advice of bad memory elsewhere. */
static bool is_fault(const siginfo_t *info)
{
	return info->si_code > 0 && info->si_code != BUS_MCEERR_AO;
}

/* Do as the kernel would have. It has already applied the mask and flags, which ours copies. */
static void pass_on(siginfo_t *info, void *context)
{
	struct sigaction action = { .sa_sigaction = their_handler };

	if (action.sa_handler == SIG_IGN && !is_fault(info))
		return;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		restore_default();
		/* With the same details, so that a core dump has the address. */
		if (syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGBUS, info))
			raise(SIGBUS);
		return;
	}
	if (their_handler_resets)
		restore_default();
	/* A handler without SA_SIGINFO ignores the last two, which are passed in registers. */
	action.sa_sigaction(SIGBUS, info, context);
}

static void on_sigbus(int number, siginfo_t *info, void *context)
{
	struct guard *guard = pthread_getspecific(guard_key);

	(void)number;
	if (guard && is_fault(info) && (uintptr_t)info->si_addr - guard->start < guard->size)
		siglongjmp(guard->escape, 1);
	pass_on(info, context);
}

static bool is_ours(const struct sigaction *action)
{
	return action->sa_sigaction == on_sigbus;
}

/*
 * There is no compare-and-swap for actions. If another thread has set one since we saw @expected,
 * put that back, and return false.
 */
static bool replace(const struct sigaction *expected, const struct sigaction *wanted)
{
	struct sigaction found;

	if (sigaction(SIGBUS, wanted, &found))
		return false;
	if (found.sa_handler == expected->sa_handler)
		return true;
	sigaction(SIGBUS, &found, NULL);
	return false;
}

static bool install(void)
{
	struct sigaction now, ours = { .sa_sigaction = on_sigbus };

	assert_held(&lock);
	has_key = has_key || !pthread_key_create(&guard_key, NULL);
	if (!has_key || sigaction(SIGBUS, NULL, &now))
		return false;
	/* A program that has put ours back with signal() has taken its flags away. */
	if (is_ours(&now) && now.sa_flags & SA_SIGINFO) {
		installed = true;
		return true;
	}
	if (!is_ours(&now)) {
		if (installed)
			return false;
		theirs = now;
		their_handler = now.sa_sigaction;
		their_handler_resets = now.sa_flags & SA_RESETHAND;
	}
	ours.sa_mask = theirs.sa_mask;
	ours.sa_flags = SA_SIGINFO | (theirs.sa_flags & (SA_ONSTACK | SA_RESTART | SA_NODEFER));
	if (theirs.sa_handler == SIG_IGN)
		ours.sa_flags |= SA_RESTART;
	installed = replace(&now, &ours);
	return installed;
}

static bool borrow(void)
{
	bool borrowed, replaced;

	mutex_lock(&lock);
	borrowed = install();
	borrowers += borrowed;
	replaced = installed && !borrowed;
	mutex_unlock(&lock);
	if (replaced)
		warn_once("the program set a handler for SIGBUS during a read, so cached files are "
			  "no longer mapped, and may load more slowly");
	return borrowed;
}

static void give_back(void)
{
	struct sigaction now;

	mutex_lock(&lock);
	if (!--borrowers && !sigaction(SIGBUS, NULL, &now) && is_ours(&now))
		installed = !replace(&now, &theirs);
	mutex_unlock(&lock);
}

static bool call_guarded(struct guard *guard, void (*fn)(void *data), void *data)
{
	/* With the signal mask, since SIGBUS is blocked in the handler that jumps here. */
	if (sigsetjmp(guard->escape, true))
		return false;
	if (pthread_setspecific(guard_key, guard))
		return false;
	fn(data);
	return true;
}

bool sigbus_guard(const void *start, size_t size, void (*fn)(void *data), void *data)
{
	struct guard guard = { .start = (uintptr_t)start, .size = size };
	bool finished;

	if (!borrow())
		return false;
	finished = call_guarded(&guard, fn, data);
	pthread_setspecific(guard_key, NULL);
	give_back();
	return finished;
}
