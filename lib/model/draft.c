// SPDX-License-Identifier: MIT
#include "model/draft.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "model/fs.h"
#include "sys/error.h"
#include "sys/sysfile.h"

/* Locks may not reach across machines, so another's draft must also have lain still this long. */
#define STILL_NS (3600 * NS_PER_S)

/* Other saves remove the home whenever it is empty, and may take a new draft for a dead one. */
#define OPEN_ATTEMPTS 100

struct sweep {
	const struct draft *draft;
	const char *machine;
};

static uint64_t modified_ns(const char *path)
{
	struct stat st;

	return lstat(path, &st) ? 0 : st.st_mtim.tv_sec * NS_PER_S + st.st_mtim.tv_nsec;
}

uint64_t draft_started(const char *path)
{
	return modified_ns(PATH("%s/" LEASE, path));
}

static void remove_unless_lease(const char *folder, const char *name, void *data)
{
	if (strcmp(name, LEASE) != 0)
		unlink(PATH("%s/%s", folder, name));
}

/* The lease goes last, and is closed before the folder goes: NFS keeps a file that is open. */
static void remove_with_lease(const char *path, int lease)
{
	struct stat st;

	if (!lstat(path, &st) && S_ISDIR(st.st_mode)) {
		folder_walk(path, remove_unless_lease, NULL);
		unlink(PATH("%s/" LEASE, path));
	}
	if (lease >= 0)
		close(lease);
	rmdir(path);
}

void draft_remove(const char *path)
{
	remove_with_lease(path, -1);
}

static int lease_open(const char *path)
{
	return open(PATH("%s/" LEASE, path), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static int lease_lock(const char *path, int lease)
{
	return file_lock(lease, PATH("%s/" LEASE, path), false);
}

static void note_newest(const char *folder, const char *name, void *data)
{
	uint64_t *newest = data;

	*newest = max_u64(*newest, modified_ns(PATH("%s/%s", folder, name)));
}

static bool lies_still(const char *path, uint64_t now)
{
	uint64_t newest = modified_ns(path);

	return folder_walk(path, note_newest, &newest) && excess(now, newest) > STILL_NS;
}

static void sweep_one(const char *home, const char *name, void *data)
{
	const struct sweep *sweep = data;
	struct path path = path_format("%s/%s", home, name);
	int lease, err;
	bool still;

	if (strspn(name, "0123456789abcdef") != ID_DIGITS || name[ID_DIGITS] != '.' ||
	    !strcmp(path.s, sweep->draft->path.s))
		return;
	still = lies_still(path.s, sweep->draft->started_ns);
	if (!still && strcmp(name + ID_DIGITS + 1, sweep->machine) != 0)
		return;
	lease = lease_open(path.s);
	err = lease < 0 ? last_errno() : lease_lock(path.s, lease);
	if (!err || (still && err != -EAGAIN))
		remove_with_lease(path.s, lease);
	else if (lease >= 0)
		close(lease);
}

static uint64_t random_number(void)
{
	uint64_t number, seed = now_ns() ^ (uint64_t)gettid() << 42;

	if (getrandom(&number, sizeof(number), GRND_NONBLOCK) == sizeof(number))
		return number;
	return random_next(&seed);
}

/* Where anybody can make files, as in /tmp, the home could be somebody else's trap. */
static int home_check(const struct draft *draft)
{
	struct stat folder, home;

	if (stat(draft->folder.s, &folder) || lstat(draft->home.s, &home))
		return last_errno();
	if (!S_ISDIR(home.st_mode) || (folder.st_mode & S_ISVTX && home.st_uid != geteuid()))
		return -EEXIST;
	return 0;
}

static int draft_try(struct draft *draft, const char *machine)
{
	struct path path;
	int err;

	snprintf(draft->id.s, sizeof(draft->id.s), "%016" PRIx64, random_number());
	path = path_format("%s/%s.%s", draft->home.s, draft->id.s, machine);
	/* Other users' saves must see which drafts there are, but not into them. */
	err = mkdir(draft->home.s, 0755) && errno != EEXIST ? last_errno() : home_check(draft);
	if (err || mkdir(path.s, 0700))
		return err ? err : last_errno();
	draft->lease = lease_open(path.s);
	err = draft->lease < 0 ? last_errno() : lease_lock(path.s, draft->lease);
	/* It can do without a lock, but not with one that a sweep has taken first. */
	if (draft->lease >= 0)
		err = err == -EAGAIN || err == -ENOENT ? -ENOENT : 0;
	draft->started_ns = draft_started(path.s);
	if (!err && !draft->started_ns)
		err = last_errno();
	if (!err) {
		draft->path = path;
		return 0;
	}
	remove_with_lease(path.s, draft->lease);
	return err;
}

int draft_open(struct draft *draft, const char *folder, const char *name)
{
	struct sysfile boot;
	struct sweep sweep = { draft, boot.text };
	int err = realpath(folder, draft->folder.s) ? 0 : last_errno(), attempts = OPEN_ATTEMPTS;

	if (err)
		return fail_errno(err, "cannot find the folder %s", folder);
	if (!sysfile_read(&boot, "/proc/sys/kernel/random/boot_id") && errno == ENOMEM)
		return fail_no_memory();
	if (!*boot.text)
		snprintf(boot.text, sizeof(boot.text), "%" PRIx64, random_number());
	draft->home = path_format("%s/" HOME_PREFIX "%u", draft->folder.s, geteuid());
	do
		err = draft_try(draft, boot.text);
	while ((err == -ENOENT || err == -ESTALE) && --attempts);
	if (err) {
		rmdir(draft->home.s);
		return fail_errno(err, "cannot make a draft in %s", draft->home.s);
	}
	folder_walk(draft->home.s, sweep_one, &sweep);
	err = path_examine(PATH("%s/%s", draft->folder.s, name ? name : SINGLE_NAME), true,
			   &draft->replaced);
	if (!err && !name && !draft->replaced.st_mode)
		err = path_examine(PATH("%s/" INDEX_NAME, draft->folder.s), true, &draft->replaced);
	if (err)
		draft_close(draft);
	return err;
}

void draft_close(struct draft *draft)
{
	if (!*draft->path.s)
		return;
	remove_with_lease(draft->path.s, draft->lease);
	rmdir(draft->home.s);
	*draft->path.s = '\0';
}

int draft_create(const struct draft *draft, const char *name, int *fd)
{
	int err;

	*fd = open(PATH("%s/%s", draft->path.s, name), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
		   0666);
	err = *fd < 0 ? last_errno() : 0;
	return err ? fail_errno(err, "cannot create a file in %s", draft->home.s) : 0;
}

/* Not everybody may give a file away, and not every file system has modes. */
static void inherit(int fd, const struct stat *from)
{
	mode_t mode = from->st_mode & ACCESSPERMS;

	/* Another group must not get the rights of the old one. */
	if (fchown(fd, from->st_uid, from->st_gid) && fchown(fd, -1, from->st_gid))
		mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
	fchmod(fd, mode);
}

int draft_seal(const struct draft *draft, int fd)
{
	int err;

	if (S_ISREG(draft->replaced.st_mode))
		inherit(fd, &draft->replaced);
	err = fsync(fd) ? last_errno() : 0;
	if (close(fd) && errno != EINTR && !err)
		err = last_errno();
	return err ? fail_errno(err, "cannot make the new file durable") : 0;
}
