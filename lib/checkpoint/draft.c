// SPDX-License-Identifier: MIT
#include "checkpoint/draft.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "sys/error.h"
#include "sys/process.h"
#include "sys/sysfile.h"

/* Locks may not reach across machines, so another's draft must also have lain still this long. */
#define STILL_NS (3600 * NS_PER_S)
#define STILL_ON_FULL_DISK_NS (60 * NS_PER_S)

/* Thousands of ranks may begin at once, so each looks at only so many live drafts, and names. */
#define GLANCE_DRAFTS 4
#define GLANCE_NAMES 256

/* Other saves remove the home whenever it is empty, and may take a new draft for a dead one. */
#define OPEN_ATTEMPTS 100

static uint64_t modified_ns(const char *path)
{
	struct stat st;

	return lstat(path, &st) ? 0 : time_ns(&st.st_mtim);
}

uint64_t draft_started(const char *path)
{
	return modified_ns(PATH("%s/" OWNER_FILE, path));
}

static void remove_unless_owner_file(const char *folder, const char *name, void *data)
{
	if (strcmp(name, OWNER_FILE) != 0)
		unlink(PATH("%s/%s", folder, name));
}

/* The owner file goes last, and is closed before the rmdir(): NFS keeps a file that is open. */
static void remove_with_owner_file(const char *path, int owner_fd)
{
	struct stat st;

	if (!lstat(path, &st) && S_ISDIR(st.st_mode)) {
		folder_walk(path, remove_unless_owner_file, NULL);
		unlink(PATH("%s/" OWNER_FILE, path));
	}
	if (owner_fd >= 0)
		close(owner_fd);
	rmdir(path);
}

void draft_remove(const char *path)
{
	remove_with_owner_file(path, -1);
}

static int owner_file_open(const char *path)
{
	return open(PATH("%s/" OWNER_FILE, path), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static int owner_file_lock(const char *path, int owner_fd)
{
	return file_lock(owner_fd, PATH("%s/" OWNER_FILE, path), false);
}

static void note_newest(const char *folder, const char *name, void *data)
{
	uint64_t *newest = data;

	*newest = max_u64(*newest, modified_ns(PATH("%s/%s", folder, name)));
}

static bool lies_still(const char *path, uint64_t since_ns)
{
	uint64_t newest = modified_ns(path);

	return folder_walk(path, note_newest, &newest) && newest < since_ns;
}

/* Whether the draft called @name was dead. */
static bool sweep_one(const struct draft *draft, const char *name, uint64_t since_ns)
{
	struct path path = path_format("%s/%s", draft->home.s, name);
	bool still = lies_still(path.s, since_ns);
	int owner_fd, err;

	if (!still && strcmp(name + ID_DIGITS + 1, draft->machine) != 0)
		return false;
	owner_fd = owner_file_open(path.s);
	err = owner_fd < 0 ? last_errno() : owner_file_lock(path.s, owner_fd);
	if (!err || (still && err != -EAGAIN)) {
		remove_with_owner_file(path.s, owner_fd);
		return true;
	}
	if (owner_fd >= 0)
		close(owner_fd);
	return false;
}

static void sweep(struct draft *draft, uint64_t since_ns, size_t drafts, size_t names)
{
	DIR *home = opendir(draft->home.s);
	const struct dirent *entry;
	struct draft_id id;

	if (!home)
		return;
	while (drafts && names && (entry = readdir(home))) {
		const char *name = entry->d_name;

		if (*name == '.' || !strncmp(name, draft->id.s, ID_DIGITS))
			continue;
		if (!draft_name_parse(name, &id))
			names--;
		else if (sweep_one(draft, name, since_ns))
			draft->removed_dead = true;
		else
			drafts--;
	}
	closedir(home);
}

void drafts_sweep(struct draft *draft, bool disk_is_full)
{
	uint64_t now = *draft->path.s ? draft->started_ns : time(NULL) * NS_PER_S;

	sweep(draft, excess(now, disk_is_full ? STILL_ON_FULL_DISK_NS : STILL_NS), SIZE_MAX,
	      SIZE_MAX);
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

static int draft_try(struct draft *draft)
{
	struct path path;
	uint64_t number;
	int err;

	if (getrandom(&number, sizeof(number), 0) < 0)
		return last_errno();
	snprintf(draft->id.s, sizeof(draft->id.s), "%016" PRIx64, number);
	/* A machine that has no name must never be taken for another. */
	if (!*draft->machine)
		memcpy(draft->machine, draft->id.s, sizeof(draft->id.s));
	path = path_format("%s/%s.%s", draft->home.s, draft->id.s, draft->machine);
	/* Other users' saves must see which drafts there are, but not into them. */
	err = mkdir(draft->home.s, 0755) && errno != EEXIST ? last_errno() : home_check(draft);
	if (err || mkdir(path.s, 0700))
		return err ? err : last_errno();
	draft->owner_fd = owner_file_open(path.s);
	err = draft->owner_fd < 0 ? last_errno() : owner_file_lock(path.s, draft->owner_fd);
	/* It can do without a lock, but not with one that a sweep has taken first. */
	if (draft->owner_fd >= 0)
		err = err == -EAGAIN || err == -ENOENT ? -ENOENT : 0;
	draft->started_ns = draft_started(path.s);
	if (!err && !draft->started_ns)
		err = last_errno();
	if (!err) {
		draft->path = path;
		return 0;
	}
	remove_with_owner_file(path.s, draft->owner_fd);
	return err;
}

int draft_open(struct draft *draft, const char *folder)
{
	int err = realpath(folder, draft->folder.s) ? 0 : last_errno(), attempts = OPEN_ATTEMPTS;
	struct sysfile boot;

	if (err)
		return fail_errno(err, "cannot find the folder %s", folder);
	process_plug_streams();
	if (!sysfile_read(&boot, BOOT_ID) && errno == ENOMEM)
		return fail_no_memory();
	snprintf(draft->machine, sizeof(draft->machine), "%.36s", boot.text);
	draft->home = path_format("%s/" HOME_PREFIX "%u", draft->folder.s, geteuid());
	do
		err = draft_try(draft);
	while ((err == -ENOENT || err == -ESTALE) && --attempts);
	if (err) {
		rmdir(draft->home.s);
		return fail_errno(err, "cannot make a draft in %s", draft->home.s);
	}
	sweep(draft, excess(draft->started_ns, STILL_NS), GLANCE_DRAFTS, GLANCE_NAMES);
	return 0;
}

void draft_close(struct draft *draft)
{
	if (!*draft->path.s)
		return;
	remove_with_owner_file(draft->path.s, draft->owner_fd);
	rmdir(draft->home.s);
	*draft->path.s = '\0';
}

int draft_create(const struct draft *draft, const char *name, int *fd)
{
	process_plug_streams();
	*fd = open(PATH("%s/%s", draft->path.s, name), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
		   0666);
	return *fd < 0 ? fail_last_errno("cannot create a file in %s", draft->home.s) : 0;
}

int draft_seal(int fd)
{
	int err = fsync(fd) ? last_errno() : 0;

	if (close(fd) && errno != EINTR && !err)
		err = last_errno();
	return err ? fail_errno(err, "cannot make the new file durable") : 0;
}
