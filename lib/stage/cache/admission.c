// SPDX-License-Identifier: MIT
#include "stage/cache/admission.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/containers/list.h"
#include "sys/process.h"

/*
 * A process shows that it reads a file by a read lock on one byte of this folder. That needs no
 * launcher and no permission, blocks nobody, and goes when the process does. A lock on the file
 * itself would go to its server, and make an NFS client forget what it has cached.
 */
#define MARKS_FOLDER "/dev/shm"

struct admission {
	struct list link;
	dev_t device;
	ino_t inode;
	unsigned int holders;
	int first_fd; /* of the holder that made it, which may have closed it since */
	bool fits, borrowed;
};

/* Guards all here. */
static struct mutex lock;
static struct list admissions = LIST_INIT(admissions);
static unsigned int marked;
static int marks = -1;

/* Returns the type of lock that the kernel reports. */
static int mark_call(const struct admission *admission, int command, short type)
{
	uint64_t device = admission->device, key = random_next(&device) ^ admission->inode;
	struct flock byte = { .l_type = type, .l_start = (off_t)(key % INT64_MAX), .l_len = 1 };

	assert_held(&lock);
	return fcntl(marks, command, &byte) ? F_UNLCK : byte.l_type;
}

static bool others_read(const struct admission *admission)
{
	return mark_call(admission, F_OFD_GETLK, F_WRLCK) != F_UNLCK;
}

/*
 * Returns whether it is for this process to drop the file. Each takes its own mark away before it
 * looks, so of several that leave together at least one finds itself the last.
 */
static bool leave(const struct admission *admission)
{
	mark_call(admission, F_OFD_SETLK, F_UNLCK);
	return admission->borrowed && !others_read(admission);
}

static bool is_for(const struct admission *admission, const struct stat *st)
{
	return admission->device == st->st_dev && admission->inode == st->st_ino;
}

/* Many programs never close their model. */
static void leave_all(void)
{
	struct admission *admission;
	struct stat st;

	mutex_lock(&lock);
	list_for_each(admission, &admissions, link)
		if (!admission->fits && leave(admission) && !fstat(admission->first_fd, &st) &&
		    is_for(admission, &st))
			posix_fadvise(admission->first_fd, 0, 0, POSIX_FADV_DONTNEED);
	mutex_unlock(&lock);
}

static void refuse(struct admission *admission)
{
	assert_held(&lock);
	admission->fits = false;
	if (!marked++)
		marks = open(MARKS_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	mark_call(admission, F_OFD_SETLK, F_RDLCK);
	process_at_exit(EXIT_PAGE_CACHE, leave_all);
}

static struct admission *look_up(const struct stat *st)
{
	struct admission *admission;

	assert_held(&lock);
	list_for_each(admission, &admissions, link)
		if (is_for(admission, st))
			break;
	return admission;
}

static struct admission *add(const struct stat *st, int fd)
{
	struct admission *admission = malloc(sizeof(*admission));

	assert_held(&lock);
	if (!admission)
		return NULL;
	*admission = (struct admission){
		.device = st->st_dev, .inode = st->st_ino, .first_fd = fd, .fits = true
	};
	list_append(&admissions, &admission->link);
	return admission;
}

static struct admission *hold(int fd, bool create, bool fits)
{
	struct admission *admission;
	struct stat st;

	if (fstat(fd, &st))
		return NULL;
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
	if (!admission->fits && !--marked && marks >= 0)
		close(marks);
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
	granted = admission->fits || borrow || others_read(admission);
	admission->borrowed |= granted && !admission->fits;
	mutex_unlock(&lock);
	return granted;
}
