// SPDX-License-Identifier: MIT
#include "model/change.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "model/fs.h"
#include "sys/array.h"
#include "sys/error.h"

#define LOCK "%s/.cumoor-lock"

/* A rename back. */
struct undo {
	char *from, *to; /* no @from if it cannot be undone */
	bool visible;	 /* to readers, so it must be durable before more is undone */
};

/* Each holder removes the file, so whoever waited for that one must start again. */
void change_lock(struct change *change)
{
	struct path path = path_format(LOCK, change->draft->folder.s);

	while (!change->locked) {
		int err;

		change->lock = open(path.s, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
		change->exposed = change->lock < 0;
		if (change->exposed)
			return;
		err = file_lock(change->lock, path.s, true);
		change->exposed = err != 0;
		change->locked = err != -ENOENT;
		if (!change->locked)
			close(change->lock);
	}
}

/* A forked child may share the descriptor, so closing it is not enough. */
static void change_unlock(const struct change *change)
{
	unlink(PATH(LOCK, change->draft->folder.s));
	fcntl(change->lock, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	close(change->lock);
}

static bool is_there(const char *path)
{
	struct stat st;

	return !lstat(path, &st);
}

static int step(struct change *change, const char *from, const char *to, struct undo back)
{
	struct undo undo = { back.from ? strdup(back.from) : NULL, strdup(back.to), back.visible };
	int err = array_grow(&change->undos, &change->room, change->count);

	if (!err && (!undo.to || (back.from && !undo.from)))
		err = fail_no_memory();
	if (!err && rename(from, to)) {
		err = last_errno();
		error_set_errno(err, "cannot rename %s to %s", from, to);
		/* Over NFS a rename may fail, and yet have happened. */
		if (undo.visible && !is_there(from))
			change->undos[change->count++] = (struct undo){ .visible = true };
	}
	if (err) {
		free(undo.from);
		free(undo.to);
		return err;
	}
	change->undos[change->count++] = undo;
	return undo.visible ? folder_sync(change->draft->folder.s) : 0;
}

int change_add(struct change *change, const char *from, const char *name)
{
	struct path to = path_format("%s/%s", change->draft->folder.s, name);

	return step(change, from, to.s, (struct undo){ to.s, (char *)from, false });
}

int change_replace(struct change *change, const char *from, const char *name)
{
	struct path to = path_format("%s/%s", change->draft->folder.s, name);
	struct path kept = path_format("%s/replaced", change->draft->path.s);
	struct undo back = { kept.s, to.s, true };
	int err = change->count ? folder_sync(change->draft->folder.s) : 0;

	if (err)
		return err;
	if (link(to.s, kept.s))
		back = (struct undo){ errno == ENOENT ? to.s : NULL, (char *)from, true };
	return step(change, from, to.s, back);
}

int change_remove(struct change *change, const char *name)
{
	struct path from = path_format("%s/%s", change->draft->folder.s, name);
	struct path kept = path_format("%s/removed", change->draft->path.s);
	int err = step(change, from.s, kept.s, (struct undo){ kept.s, from.s, true });

	/* Another save has been quicker. */
	if (err == -ENOENT && !is_there(from.s) && errno == ENOENT)
		return folder_sync(change->draft->folder.s);
	return err;
}

static void change_undo(const struct change *change)
{
	struct error_text cause;
	bool stuck = false;

	error_save(&cause);
	for (size_t i = change->count; i--;) {
		const struct undo *undo = &change->undos[i];

		/* Without the lock, what it would bring back may have lost its shards. */
		if (!undo->from || (undo->visible && change->exposed) ||
		    rename(undo->from, undo->to)) {
			stuck = undo->visible;
			break;
		}
		if (undo->visible && folder_sync(change->draft->folder.s))
			break;
	}
	error_restore(&cause);
	if (stuck)
		error_set("%s; the new checkpoint may have taken effect", cause.s);
}

int change_end(struct change *change, int err)
{
	if (err)
		change_undo(change);
	if (change->locked)
		change_unlock(change);
	for (size_t i = 0; i < change->count; i++) {
		free(change->undos[i].from);
		free(change->undos[i].to);
	}
	free(change->undos);
	return err;
}
