/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Directories of read-only files in sysfs. */
#ifndef CUMOOR_DIR_H
#define CUMOOR_DIR_H

#include <linux/kobject.h>
#include <linux/sysfs.h>

struct cumoor_client;

/* Who may enter a directory, and so reach anything below it. If it is left zero, anyone may. */
struct cumoor_access {
	kuid_t uid;
	kgid_t gid;
	umode_t mode;
};

/* What a directory is about. It must stay valid until the directory has been removed. */
struct cumoor_subject {
	const struct cumoor_client *client;
	const void *item; /* a pin, a budget, a card's use, or a part of the client's statistics */
	int node;
	struct cumoor_access access;
};

struct cumoor_file {
	struct attribute attr;
	ssize_t (*show)(const struct cumoor_subject *subject, const struct cumoor_file *file,
			char *buf);
	/* The field of the subject's item, for a show() that serves several files. */
	size_t offset;
	size_t size;
};

#define CUMOOR_ATTR(...) (&(&(struct cumoor_file){ __VA_ARGS__ })->attr)

/* Entries for a static array of attributes. */
#define CUMOOR_FILE(_name, _show) CUMOOR_ATTR({ .name = (_name), .mode = 0444 }, _show)
#define CUMOOR_FIELD(_name, _show, _type, _field)                                      \
	CUMOOR_ATTR({ .name = (_name), .mode = 0444 }, _show, offsetof(_type, _field), \
		    sizeof_field(_type, _field))

/*
 * Directories belong to a list, and are removed with it, newest first. After a failure, what was
 * made so far is on the list. @files and @subject may be NULL together.
 */
__printf(5, 6) struct kobject *cumoor_dir_add(struct list_head *dirs, struct kobject *parent,
					      struct attribute **files,
					      const struct cumoor_subject *subject,
					      const char *name_format, ...);

/* Waits for readers, so the caller holds no lock that a show() takes. */
void cumoor_dirs_remove(struct list_head *dirs);

/* End the text in @buf, a page, as one line of printable ASCII. Returns its length. */
ssize_t cumoor_finish_text(char *buf);

#endif
