// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <linux/mm.h>
#include <linux/slab.h>

#include "../compat.h"
#include "dir.h"

struct dir {
	struct kobject kobj;
	struct list_head link;
	struct cumoor_subject subject;
};

static ssize_t dir_show(struct kobject *kobj, struct attribute *attr, char *buf)
{
	struct cumoor_file *file = container_of(attr, struct cumoor_file, attr);

	return file->show(&container_of(kobj, struct dir, kobj)->subject, file, buf);
}

static void dir_release(struct kobject *kobj)
{
	kfree(container_of(kobj, struct dir, kobj));
}

static void dir_get_ownership(OWNERSHIP_CONST struct kobject *kobj, kuid_t *uid, kgid_t *gid)
{
	const struct dir *dir = container_of(kobj, struct dir, kobj);

	*uid = dir->subject.access.uid;
	*gid = dir->subject.access.gid;
}

static const struct sysfs_ops dir_ops = {
	.show = dir_show,
};

static const struct kobj_type dir_type = {
	.sysfs_ops = &dir_ops,
	.release = dir_release,
	.get_ownership = dir_get_ownership,
};

/* sysfs makes every directory open to all, so this must come before anything is put into it. */
static int dir_restrict(struct dir *dir)
{
	struct attribute entry = { .name = kobject_name(&dir->kobj) };
	umode_t mode = dir->subject.access.mode;

	return mode ? sysfs_chmod_file(dir->kobj.parent, &entry, mode) : 0;
}

struct kobject *cumoor_dir_add(struct list_head *dirs, struct kobject *parent,
			       struct attribute **files, const struct cumoor_subject *subject,
			       const char *name_format, ...)
{
	struct dir *dir = kzalloc(sizeof(*dir), GFP_KERNEL_ACCOUNT);
	struct attribute_group group = { .attrs = files };
	char name[24];
	va_list args;
	int err;

	if (!dir)
		return ERR_PTR(-ENOMEM);
	if (subject)
		dir->subject = *subject;

	va_start(args, name_format);
	vscnprintf(name, sizeof(name), name_format, args);
	va_end(args);

	/* Older kernels take the type without const, though they do not write to it. */
	err = kobject_init_and_add(&dir->kobj, (void *)&dir_type, parent, "%s", name);
	if (err) {
		kobject_put(&dir->kobj);
		return ERR_PTR(err);
	}
	list_add(&dir->link, dirs);

	err = dir_restrict(dir);
	if (!err && files)
		err = sysfs_create_group(&dir->kobj, &group);
	return err ? ERR_PTR(err) : &dir->kobj;
}

void cumoor_dirs_remove(struct list_head *dirs)
{
	struct dir *dir, *next;

	list_for_each_entry_safe(dir, next, dirs, link) {
		list_del(&dir->link);
		kobject_del(&dir->kobj);
		kobject_put(&dir->kobj);
	}
}

ssize_t cumoor_finish_text(char *buf)
{
	size_t i;

	for (i = 0; i < PAGE_SIZE - 2 && buf[i]; i++)
		if (buf[i] < ' ' || buf[i] > '~')
			buf[i] = '?';
	buf[i] = '\n';
	return i + 1;
}
