// SPDX-License-Identifier: MIT
#include "sys/process.h"

#include <fcntl.h>
#include <unistd.h>

#include "cumoor.h"
#include "sys/error.h"
#include "sys/observer.h"

atomic_uint process_flags;
struct observer observer;
struct neighbours neighbours;

static void (*_Atomic exit_handlers[EXIT_STEPS])(void);

const char *cumoor_version(void)
{
	return CUMOOR_VERSION;
}

static void on_fork_child(void)
{
	atomic_fetch_or(&process_flags, PROCESS_FORKED);
}

static void on_process_exit(void)
{
	if (atomic_load(&process_flags) & PROCESS_FORKED)
		return;
	for (size_t i = 0; i < EXIT_STEPS; i++) {
		void (*fn)(void) = exit_handlers[i];

		if (fn)
			fn();
	}
	atomic_fetch_or(&process_flags, PROCESS_EXITING);
}

void process_watch(void)
{
	pthread_atfork(NULL, NULL, on_fork_child);
	atexit(on_process_exit);
}

void process_at_exit(enum exit_step step, void (*fn)(void))
{
	exit_handlers[step] = fn;
}

void process_plug_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		int plug = fcntl(fd, F_GETFD) < 0 ? open("/dev/null", O_PATH | O_CLOEXEC) : -1;

		if (plug > STDERR_FILENO) /* another thread came first */
			close(plug);
	}
}

int process_check(void)
{
	/* Relaxed is enough: the flags guard no data, and a call that races with exit may pass. */
	unsigned int flags = atomic_load_explicit(&process_flags, memory_order_relaxed);

	if (unlikely(flags & PROCESS_FORKED))
		return fail(-ECHILD, "cumoor cannot be used in a child forked after its first use: "
				     "fork earlier, or exec in the child");
	if (unlikely(flags & PROCESS_EXITING))
		return fail(-ESHUTDOWN, "the process is exiting, and the driver may be gone");
	return 0;
}
