// SPDX-License-Identifier: MIT
#include "sys/trace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "sys/error.h"
#include "sys/log.h"
#include "sys/process.h"
#include "sys/rank.h"
#include "sys/settings.h"

#define MAX_LINE 512
#define FLUSH_INTERVAL_NS (100 * NS_PER_MS)

/* Not stdio: a forked child's exit would write the parent's buffer a second time. */
static struct {
	pthread_mutex_t lock;
	int fd;
	uint64_t start_ns, flushed_ns;
	_Atomic uint64_t last_id;
	size_t length;
} trace = { .lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1 };

static char buffer[64 * KIB];

static void flush_locked(void)
{
	for (size_t done = 0; trace.fd >= 0 && done < trace.length;) {
		ssize_t n = write(trace.fd, buffer + done, trace.length - done);

		if (n > 0) {
			done += n;
		} else if (!n || errno != EINTR) {
			log_message("CUMOOR_TRACE: recording stops here: %m");
			close(trace.fd);
			trace.fd = -1;
		}
	}
	trace.length = 0;
}

void trace_flush(void)
{
	pthread_mutex_lock(&trace.lock);
	flush_locked();
	pthread_mutex_unlock(&trace.lock);
}

static printf_like(1, 2) void record(const char *format, ...)
{
	char event[MAX_LINE - 32];
	va_list args;
	uint64_t now;

	va_start(args, format);
	vsnprintf(event, sizeof(event), format, args);
	va_end(args);

	pthread_mutex_lock(&trace.lock);
	now = now_ns() - trace.start_ns;
	trace.length +=
		snprintf(buffer + trace.length, MAX_LINE, "%s time=%" PRIu64 ".%06u\n", event,
			 (uint64_t)(now / NS_PER_S), (unsigned int)(now % NS_PER_S / NS_PER_US));
	if (trace.length + MAX_LINE > sizeof(buffer) ||
	    now - trace.flushed_ns > FLUSH_INTERVAL_NS) {
		flush_locked();
		trace.flushed_ns = now;
	}
	pthread_mutex_unlock(&trace.lock);
}

/* " tag=NAME", with %XX for whatever would end a word or a line. */
static void tag_word(const char *tag, char *word)
{
	word = stpcpy(word, *tag ? " tag=" : "");
	for (const unsigned char *p = (const unsigned char *)tag; *p; p++) {
		if (*p <= ' ' || *p == '#' || *p == '%' || *p == 0x7f)
			word += snprintf(word, 4, "%%%02X", *p);
		else
			*word++ = (char)*p;
	}
	*word = '\0';
}

uint64_t trace_alloc(int device, size_t size, unsigned int stream, const char *tag,
		     uint64_t reserved)
{
	uint64_t id = ++trace.last_id;
	char word[256];

	tag_word(tag, word);
	record("a %" PRIu64 " %zu %u%s device=%d reserved=%" PRIu64, id, size, stream, word, device,
	       reserved);
	return id;
}

void trace_free(uint64_t id, unsigned int stream)
{
	record("f %" PRIu64 " %u", id, stream);
}

void trace_use(uint64_t id, unsigned int stream)
{
	record("u %" PRIu64 " %u", id, stream);
}

int path_expand(const char *pattern, char *path, size_t room)
{
	int rank = rank_get();
	size_t length = 0;

	for (const char *p = pattern; *p && length < room; p++) {
		if (*p != '%' || *++p == '%')
			length += snprintf(path + length, room - length, "%c", *p);
		else if (*p == 'p')
			length += snprintf(path + length, room - length, "%d", getpid());
		else if (*p == 'r')
			length += snprintf(path + length, room - length, "%d", rank < 0 ? 0 : rank);
		else
			return fail(-EINVAL, "only %%p, %%r and %%%% may stand in \"%s\"", pattern);
	}
	return length < room ? 0 : fail(-ENAMETOOLONG, "the path is too long");
}

int trace_open(void)
{
	char path[PATH_MAX];
	int err;

	if (!settings.trace)
		return 0;
	err = path_expand(settings.trace, path, sizeof(path));
	if (err)
		return fail_within(err, "CUMOOR_TRACE");
	trace.fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	if (trace.fd < 0) {
		err = last_errno();
		return fail_errno(err, "CUMOOR_TRACE: cannot create %s", path);
	}
	trace.start_ns = now_ns();
	trace.length = snprintf(buffer, MAX_LINE, "# cumoor trace 1\n");
	process_at_exit(EXIT_TRACE, trace_flush);
	return 0;
}
