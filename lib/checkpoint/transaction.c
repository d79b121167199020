// SPDX-License-Identifier: MIT
#include "checkpoint/transaction.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "sys/containers/array.h"
#include "sys/error.h"

#define LOCK "%s/.cumoor-lock"
#define REMOVE_ATTEMPTS 100

/* A rename that no reader has seen. */
struct added {
	char *from, *to;
};

/* Each holder removes the file, so whoever waited for that one must start again. */
void transaction_lock(struct transaction *tx)
{
	struct path path = path_format(LOCK, tx->draft->folder.s);

	while (!tx->locked) {
		tx->lock = open(path.s, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
		if (tx->lock < 0)
			return;
		fchmod(tx->lock, 0666); /* whatever the umask, other users take turns too */
		tx->locked = file_lock(tx->lock, path.s, true) != -ENOENT;
		if (!tx->locked)
			close(tx->lock);
	}
}

/* A forked child may share the descriptor, so closing it is not enough. */
static void transaction_unlock(const struct transaction *tx)
{
	unlink(PATH(LOCK, tx->draft->folder.s));
	fcntl(tx->lock, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	close(tx->lock);
}

static int rename_or_fail(const char *from, const char *to)
{
	return rename(from, to) ? fail_last_errno("cannot rename %s to %s", from, to) : 0;
}

int transaction_add(struct transaction *tx, const char *from, const char *name)
{
	struct added added = { strdup(from), strdup(PATH("%s/%s", tx->draft->folder.s, name)) };
	int err = added.from && added.to ? array_grow(&tx->added, &tx->room, tx->count)
					 : fail_no_memory();

	if (!err)
		err = rename_or_fail(added.from, added.to);
	if (!err) {
		tx->added[tx->count++] = added;
		return 0;
	}
	free(added.from);
	free(added.to);
	return err;
}

struct closing {
	const char *own;
	int err;
};

/* A bin that is not empty has done its work. Where the folder is sticky, one can do no harm. */
static void close_bin(const char *folder, const char *name, void *data)
{
	struct closing *closing = data;

	if (strncmp(name, BIN_PREFIX, strlen(BIN_PREFIX)) != 0 ||
	    !strcmp(name + strlen(BIN_PREFIX), closing->own) || !rmdir(PATH("%s/%s", folder, name)))
		return;
	if (errno != ENOENT && errno != ESTALE && errno != ENOTEMPTY && errno != EEXIST &&
	    errno != ENOTDIR && errno != EPERM)
		closing->err = last_errno();
}

static int bin_make(struct transaction *tx)
{
	if (*tx->bin.s)
		return 0;
	tx->bin = path_format("%s/" BIN_PREFIX "%s", tx->draft->folder.s, tx->draft->id.s);
	return mkdir(tx->bin.s, 0700) && errno != EEXIST
		       ? fail_last_errno("cannot make %s", tx->bin.s)
		       : 0;
}

static int close_other_bins(const struct draft *draft)
{
	struct closing closing = { draft->id.s, 0 };

	if (!folder_walk(draft->folder.s, close_bin, &closing))
		closing.err = last_errno();
	return closing.err ? fail_errno(closing.err, "cannot clear other saves' bins from %s",
					draft->folder.s)
			   : 0;
}

static void bin_remove(struct transaction *tx)
{
	if (*tx->bin.s)
		draft_remove(tx->bin.s);
	*tx->bin.s = '\0';
}

/*
 * A single file and an index each remove the other, and locks may be missing or reach only one
 * machine. So a file is removed by a rename into the save's own bin. Of two saves, the later to
 * make its bin finds the other's. If that is empty it removes it, and the other's rename fails. If
 * not, it sees next that its own file has gone, and leaves the other's alone.
 */
static int try_remove(struct transaction *tx, const char *rival, const char *own)
{
	int err = bin_make(tx) ?: close_other_bins(tx->draft);
	struct stat st;

	if (!err)
		err = path_examine(own, false, &st);
	if (err || !st.st_mode)
		return err;
	err = rename_or_fail(rival, PATH("%s/removed", tx->bin.s));
	if (err == -ENOENT || err == -ESTALE) {
		/* Either the bin has gone, or another save has been quicker. */
		bin_remove(tx);
		err = path_examine(rival, false, &st);
		if (!err && st.st_mode)
			return fail(-EAGAIN, "other saves keep %s from being removed", rival);
	}
	return err ? err : folder_sync(tx->draft->folder.s);
}

/* Make the bin if there is a @rival to remove. */
static int prepare_removal(struct transaction *tx, const char *rival)
{
	struct stat st;
	int err = path_examine(rival, false, &st);

	return err || !st.st_mode || S_ISDIR(st.st_mode) ? err : bin_make(tx);
}

static int remove_rival(struct transaction *tx, const char *rival, const char *own)
{
	int attempts = REMOVE_ATTEMPTS;
	int err = prepare_removal(tx, rival); /* another save may have put one there since */

	if (err || !*tx->bin.s)
		return err;
	do
		err = try_remove(tx, rival, own);
	while (err == -EAGAIN && --attempts);
	bin_remove(tx);
	return err;
}

int transaction_commit(struct transaction *tx, const char *from, const char *name,
		       const char *rival)
{
	const char *folder = tx->draft->folder.s;
	struct path to = path_format("%s/%s", folder, name);
	struct path rival_path = path_format("%s/%s", folder, rival);
	/* The bin needs room on the disk, and until the rename a full disk changes nothing. */
	int err = *rival ? prepare_removal(tx, rival_path.s) : 0;

	if (!err && tx->count)
		err = folder_sync(folder);
	if (err)
		return err;
	disposal_add(&tx->disposal, folder, to.s);
	if (*rival)
		disposal_add(&tx->disposal, folder, rival_path.s);
	err = rename_or_fail(from, to.s);
	/* Over NFS a rename may fail, and yet have happened. */
	tx->visible = !err || lstat(from, &(struct stat){ 0 });
	if (!err)
		err = folder_sync(folder);
	return err || !*rival ? err : remove_rival(tx, rival_path.s, to.s);
}

static void transaction_fail(struct transaction *tx)
{
	struct error_text cause;
	size_t left = tx->count;

	error_save(&cause);
	while (left && !tx->visible && !rename(tx->added[left - 1].to, tx->added[left - 1].from))
		left--;
	tx->draft->last_try |= left || tx->visible;
	if (tx->visible)
		error_set("%s; the new checkpoint may have taken effect", cause.s);
}

int transaction_end(struct transaction *tx, int err)
{
	struct error_text before;

	if (err)
		transaction_fail(tx);
	bin_remove(tx);
	if (tx->locked)
		transaction_unlock(tx);
	for (size_t i = 0; i < tx->count; i++) {
		free(tx->added[i].from);
		free(tx->added[i].to);
	}
	free(tx->added);
	error_save(&before);
	disposal_start(tx->disposal);
	error_restore(&before);
	return err;
}
