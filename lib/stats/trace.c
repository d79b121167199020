// SPDX-License-Identifier: MIT
/* Recording allocations to the file that CUMOOR_TRACE names. */

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "place/names.h"
#include "stats/observer.h"
#include "sys/error.h"
#include "sys/lock.h"
#include "sys/log.h"
#include "sys/process.h"
#include "sys/rank.h"
#include "sys/settings.h"
#include "sys/text.h"

#define HEADER "# cumoor trace 2\n"
#define MAX_LINE 1024
#define TRACE_STREAMS 4096 /* the format has no more */
#define OPEN_FLAGS (O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC)

/* Each event is written as it happens, so it does not matter how the process ends. */
static struct {
	struct mutex lock;
	int fd;
	bool created; /* the file was not there before */
	bool begun;
	uint64_t start_ns;
	_Atomic uint64_t last_id;
} trace = { .fd = -1 };

static char trace_path[PATH_MAX]; /* absolute, if it is a regular file; otherwise empty */

static void stop_locked(void)
{
	log_message("CUMOOR_TRACE: recording stops here: %m");
	close(trace.fd);
	trace.fd = -1;
}

static void write_locked(const char *text)
{
	assert_held(&trace.lock);
	while (trace.fd >= 0 && *text) {
		ssize_t n = write(trace.fd, text, strlen(text));

		if (n > 0)
			text += n;
		else if (!n || errno != EINTR)
			stop_locked();
	}
}

/* Where there are no locks, only a file that this process created is known to be free. */
static bool file_is_ours(void)
{
	return !flock(trace.fd, LOCK_EX | LOCK_NB) || (errno != EWOULDBLOCK && trace.created);
}

/* Pids repeat among machines and containers, so a name that is taken is passed over. */
static void move_aside(void)
{
	char path[sizeof(trace_path) + 16];
	int fd, number = getpid();

	do {
		snprintf(path, sizeof(path), "%s.%d", trace_path, number++);
		fd = open(path, OPEN_FLAGS | O_EXCL, 0666);
	} while (fd < 0 && errno == EEXIST);
	if (fd < 0) {
		stop_locked();
		return;
	}
	close(trace.fd);
	trace.fd = fd;
	log_message("CUMOOR_TRACE: another process may be writing %s, so this one records to %s",
		    trace_path, path);
}

/* Only at the first event: a process that merely inherited the variable leaves the file alone. */
static void begin_locked(void)
{
	trace.begun = true;
	if (*trace_path && !file_is_ours())
		move_aside();
	else if (*trace_path && ftruncate(trace.fd, 0))
		stop_locked();
	write_locked(HEADER);
}

static printf_like(1, 2) void record(const char *format, ...)
{
	char line[MAX_LINE];
	va_list args;
	size_t length;
	uint64_t now;

	va_start(args, format);
	length = vsnprintf(line, sizeof(line), format, args);
	va_end(args);

	mutex_lock(&trace.lock);
	if (!trace.begun)
		begin_locked();
	now = now_ns() - trace.start_ns;
	snprintf(line + length, sizeof(line) - length, " time=%" PRIu64 ".%06u\n",
		 (uint64_t)(now / NS_PER_S), (unsigned int)(now % NS_PER_S / NS_PER_US));
	write_locked(line);
	mutex_unlock(&trace.lock);
}

/* Nothing for no @text. It gets %XX for whatever is not printable or means something in a trace. */
static char *add_word(char *word, const char *key, const char *text)
{
	word = stpcpy(word, *text ? key : "");
	while (*text) {
		size_t length = strchr(" #%", *text) ? 0 : printable_length(text);

		if (length)
			word = mempcpy(word, text, length);
		else
			word += snprintf(word, 4, "%%%02X", (unsigned char)*text++);
		text += length;
	}
	*word = '\0';
	return word;
}

uint64_t trace_alloc(int device, size_t size, unsigned int stream, const char *tag,
		     const char *place, uint64_t reserved)
{
	uint64_t id = ++trace.last_id;
	char words[2 * 3 * PLACE_SIZE]; /* a tag is shorter */

	add_word(add_word(words, " tag=", tag), " place=", place);
	record("a %" PRIu64 " %zu %u%s device=%d reserved=%" PRIu64, id, size,
	       stream % TRACE_STREAMS, words, device, reserved);
	return id;
}

void trace_free(uint64_t id, unsigned int stream, bool cached)
{
	record("f %" PRIu64 " %u%s", id, stream % TRACE_STREAMS, cached ? " cached=1" : "");
}

void trace_use(uint64_t id, unsigned int stream)
{
	record("u %" PRIu64 " %u", id, stream % TRACE_STREAMS);
}

int trace_open(void)
{
	char path[PATH_MAX];
	struct stat status;
	int err;

	if (!settings.trace || trace.start_ns)
		return 0;
	err = path_expand(settings.trace, path, sizeof(path));
	if (err)
		return fail_within(err, "CUMOOR_TRACE");
	trace.fd = open(path, OPEN_FLAGS | O_EXCL, 0666);
	trace.created = trace.fd >= 0;
	if (!trace.created)
		trace.fd = open(path, OPEN_FLAGS, 0666);
	if (trace.fd < 0)
		return fail_last_errno("CUMOOR_TRACE: cannot create %s", path);
	if (fstat(trace.fd, &status) || !S_ISREG(status.st_mode) || !realpath(path, trace_path))
		*trace_path = '\0';
	trace.start_ns = now_ns();
	return 0;
}
