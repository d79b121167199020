// SPDX-License-Identifier: MIT
#include "stage/cache/admission.h"

#include <fcntl.h>
#include <unistd.h>

#include "stage/cache/marks.h"
#include "sys/containers/list.h"
#include "sys/process.h"

struct admission {
	struct list link;
	uint64_t mark; /* identifies the file, and is set while it does not fit */
	unsigned int holders;
	int first_fd; /* of the holder that made it, which may have closed it since */
	bool fits, borrowed;
};

/* Guards all here. */
static struct mutex lock;
static struct list admissions = LIST_INIT(admissions);
static unsigned int marked;
static int marks = -1;
static pid_t marks_process;

/*
 * A program may open its model and then fork its ranks. With the descriptor that they inherit, all
 * would be one owner: none would see another's marks, and the first to finish would clear them.
 */
static int own_marks(void)
{
	struct admission *admission;

	assert_held(&lock);
	if (marks_process == getpid())
		return marks;
	marks_process = getpid();
	marks_close(marks);
	marks = marks_open();
	list_for_each(admission, &admissions, link) {
		admission->borrowed = false;
		if (!admission->fits)
			mark_set(marks, admission->mark);
	}
	return marks;
}

static void close_marks(void)
{
	assert_held(&lock);
	marks_close(marks);
	marks = -1;
	marks_process = 0;
}

/*
 * Returns whether it is for this process to drop the file. Each takes its own mark away before it
 * looks, so of several that leave together at least one finds itself the last.
 */
static bool leave(const struct admission *admission)
{
	assert_held(&lock);
	mark_clear(own_marks(), admission->mark);
	return admission->borrowed && !mark_is_set_by_another(marks, admission->mark);
}

/* Many programs never close their model. */
static void leave_all(void)
{
	struct admission *admission;
	struct stat st;

	mutex_lock(&lock);
	list_for_each(admission, &admissions, link)
		if (!admission->fits && leave(admission) && !fstat(admission->first_fd, &st) &&
		    admission->mark == mark_of_file(&st))
			posix_fadvise(admission->first_fd, 0, 0, POSIX_FADV_DONTNEED);
	mutex_unlock(&lock);
}

static void refuse(struct admission *admission)
{
	assert_held(&lock);
	admission->fits = false;
	marked++;
	mark_set(own_marks(), admission->mark);
	process_at_exit(EXIT_PAGE_CACHE, leave_all);
}

static struct admission *look_up(const struct stat *st)
{
	uint64_t mark = mark_of_file(st);
	struct admission *admission;

	assert_held(&lock);
	list_for_each(admission, &admissions, link)
		if (admission->mark == mark)
			break;
	return admission;
}

static struct admission *add(const struct stat *st, int fd)
{
	struct admission *admission = malloc(sizeof(*admission));

	assert_held(&lock);
	if (!admission)
		return NULL;
	*admission = (struct admission){ .mark = mark_of_file(st), .first_fd = fd, .fits = true };
	list_append(&admissions, &admission->link);
	return admission;
}

static void lock_for_fork(void)
{
	mutex_lock(&lock);
}

static void unlock_after_fork(void)
{
	mutex_unlock(&lock);
}

/* A child may open models, whatever its parent's other threads were doing. */
static void watch_forks(void)
{
	pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);
}

static struct admission *hold(int fd, bool create, bool fits)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct admission *admission;
	struct stat st;

	if (fstat(fd, &st))
		return NULL;
	pthread_once(&once, watch_forks);
	mutex_lock(&lock);
	admission = look_up(&st);
	if (!admission && create)
		admission = add(&st, fd);
	if (admission) {
		admission->holders++;
		if (admission->fits && !fits)
			refuse(admission);
	}
	mutex_unlock(&lock);
	return admission;
}

struct admission *admission_find(int fd)
{
	return hold(fd, false, true);
}

struct admission *admission_hold(int fd, bool fits)
{
	return hold(fd, true, fits);
}

/* Returns whether the file is to be dropped. */
static bool forget(struct admission *admission)
{
	bool drop = !admission->fits && leave(admission);

	assert_held(&lock);
	if (!admission->fits && !--marked)
		close_marks();
	list_remove(&admission->link);
	free(admission);
	return drop;
}

void admission_release(struct admission *admission, int fd)
{
	bool drop;

	if (!admission)
		return;
	mutex_lock(&lock);
	drop = !--admission->holders && forget(admission);
	mutex_unlock(&lock);
	if (drop)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

bool admission_grant(struct admission *admission, bool borrow)
{
	bool granted;

	mutex_lock(&lock);
	granted = admission->fits || mark_is_set_by_another(own_marks(), admission->mark) || borrow;
	admission->borrowed |= granted && !admission->fits;
	mutex_unlock(&lock);
	return granted;
}
