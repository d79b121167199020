// SPDX-License-Identifier: MIT
#include "checkpoint/permissions/permissions.h"

#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "sys/error.h"

#define NFS4_ATTRIBUTE "system.nfs4_acl"

void permissions_free(struct permissions *perms)
{
	free(perms->acl.named);
	free(perms->nfs4_acl.bytes);
}

/* Free @perms even after a failure. */
static int permissions_read(struct permissions *perms, const char *path)
{
	struct attribute posix_acl = { 0 };
	struct stat st;
	int err = stat(path, &st) ? last_errno() : attribute_read(&posix_acl, path, ACL_ATTRIBUTE);

	*perms = (struct permissions){ .known = true, .uid = err ? 0 : st.st_uid };
	if (!err)
		err = acl_decode(&perms->acl, &st, &posix_acl);
	free(posix_acl.bytes);
	return err ? err : attribute_read(&perms->nfs4_acl, path, NFS4_ATTRIBUTE);
}

static bool nfs4_acls_agree(const struct permissions *a, const struct permissions *b)
{
	return a->nfs4_acl.size == b->nfs4_acl.size &&
	       (!a->nfs4_acl.size ||
		!memcmp(a->nfs4_acl.bytes, b->nfs4_acl.bytes, a->nfs4_acl.size));
}

static void make_private(struct acl *acl)
{
	acl->group = acl->other = 0;
	if (acl->extended)
		acl->mask = 0;
}

static bool is_public(const struct permissions *perms)
{
	return acl_least(&perms->acl) & S_IROTH;
}

static int narrow(struct permissions *perms, const struct permissions *with)
{
	int err = acl_intersect(&perms->acl, &with->acl);

	if (!is_public(with) && perms->uid != with->uid)
		perms->uid = geteuid();
	if (!is_public(with) && !nfs4_acls_agree(perms, with))
		make_private(&perms->acl);
	return err;
}

static bool is_within(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	return !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

/* A link may lead to a file that only its folders protect, as in a cache in somebody's home. */
static int narrow_by_folders(struct permissions *file, char *path, const char *new_folder)
{
	int err = 0;

	for (char *slash = strrchr(path, '/'); slash && !err; slash = strrchr(path, '/')) {
		struct permissions folder;

		*slash = '\0';
		if (is_within(new_folder, path))
			break;
		err = permissions_read(&folder, path);
		folder.uid = file->uid;
		acl_look_through(&folder.acl);
		if (!err && !acl_least(&folder.acl))
			err = narrow(file, &folder);
		permissions_free(&folder);
	}
	return err;
}

/* Of a file that is closed to us, all that is known is that it is not for everybody. */
static int assume_private(struct permissions *file)
{
	const struct stat st = { .st_mode = S_IRUSR | S_IWUSR, .st_gid = getegid() };

	permissions_free(file);
	*file = (struct permissions){ .known = true, .uid = geteuid() };
	return acl_decode(&file->acl, &st, &(struct attribute){ 0 });
}

static int file_permissions_read(struct permissions *file, const char *folder, const char *name)
{
	struct path real;
	struct stat st;
	int err = 0;

	if (!realpath(PATH("%s/%s", folder, name), real.s) || stat(real.s, &st))
		err = last_errno();
	else if (!S_ISREG(st.st_mode))
		err = -ENOENT;
	if (!err)
		err = permissions_read(file, real.s);
	if (!err)
		err = narrow_by_folders(file, real.s, folder);
	return err == -EACCES ? assume_private(file) : err;
}

int permissions_add(struct permissions *perms, const char *folder, const char *name)
{
	struct permissions file = { 0 };
	int err = file_permissions_read(&file, folder, name);

	/* One that not everybody may read says more about who should. */
	if (!err && (!perms->known || (is_public(perms) && !is_public(&file)))) {
		struct permissions before = *perms;

		*perms = file;
		file = before;
	}
	if (!err && file.known)
		err = narrow(perms, &file);
	permissions_free(&file);
	if (!err || err == -ENOENT || err == -ESTALE || err == -ENOTDIR || err == -ELOOP ||
	    err == -ENAMETOOLONG)
		return 0;
	return fail_errno(err, "cannot tell who may read %s/%s", folder, name);
}

/* Not every file system has modes. Its refusal matters only if it leaves the file more open. */
static int set_mode(int fd, mode_t mode)
{
	struct stat st;
	int err;

	if (fstat(fd, &st))
		return last_errno();
	if ((st.st_mode & ACCESSPERMS) == mode || !fchmod(fd, mode))
		return 0;
	err = last_errno();
	return st.st_mode & (S_IRWXG | S_IRWXO) & ~mode ? err : 0;
}

static int set_attribute(int fd, const char *name, const struct attribute *attribute)
{
	return fsetxattr(fd, name, attribute->bytes, attribute->size, 0) ? last_errno() : 0;
}

/* An ACL may come from another file system, or name users that a container cannot. */
static bool is_unfit(int err)
{
	return err == -EOPNOTSUPP || err == -EINVAL || err == -EPERM;
}

static int set_acl(int fd, const struct acl *acl)
{
	struct attribute attribute;
	int err = acl_encode(acl, &attribute);

	if (!err)
		err = set_attribute(fd, ACL_ATTRIBUTE, &attribute);
	free(attribute.bytes);
	return err;
}

/* The file has @now, which may include an ACL that its folder gives to every new file. */
static int set_rights(int fd, const struct permissions *perms, const struct permissions *now,
		      gid_t gid)
{
	struct acl acl = acl_for_group(&perms->acl, gid);
	int err = perms->nfs4_acl.size ? set_attribute(fd, NFS4_ATTRIBUTE, &perms->nfs4_acl) : 0;

	if (is_unfit(err))
		make_private(&acl);
	else if (err)
		return err;
	if (acl.extended) {
		err = set_acl(fd, &acl);
		if (!is_unfit(err))
			return err;
	}
	if (now->acl.extended && fremovexattr(fd, ACL_ATTRIBUTE))
		return last_errno();
	acl = acl_flatten(&acl);
	return set_mode(fd, acl_mode(&acl));
}

/* Not everybody may give a file to another group, or to another user. */
static int give(const struct permissions *perms, const struct permissions *now, const char *path)
{
	int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC), err;
	gid_t gid;

	if (fd < 0)
		return last_errno();
	gid = fchown(fd, -1, perms->acl.gid) ? now->acl.gid : perms->acl.gid;
	err = set_rights(fd, perms, now, gid);
	if (!err && fchown(fd, perms->uid, -1) && (errno == EIO || errno == ENOMEM))
		err = last_errno();
	if (!err && fsync(fd))
		err = last_errno();
	close(fd);
	return err;
}

int permissions_give(const struct permissions *perms, const char *path)
{
	struct permissions now;
	int err;

	if (!perms->known)
		return 0;
	err = permissions_read(&now, path);
	if (!err && (now.uid != perms->uid || !acl_equal(&now.acl, &perms->acl) ||
		     !nfs4_acls_agree(&now, perms)))
		err = give(perms, &now, path);
	permissions_free(&now);
	return err ? fail_errno(err, "cannot give the new file the rights of the old") : 0;
}
