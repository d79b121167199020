// SPDX-License-Identifier: MIT
/* Saving: lay the tensors out, write them into a draft, and commit that. */

#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/active.h"
#include "checkpoint/commit.h"
#include "checkpoint/leftovers.h"
#include "checkpoint/ranks.h"
#include "checkpoint/write/writer.h"
#include "stage/request.h"
#include "sys/log.h"
#include "sys/process.h"
#include "sys/settings.h"

#define PROGRESS_NS (50 * NS_PER_MS)
#define SNAPSHOT_PAUSE_NS (500 * NS_PER_US)

/* How long exit() waits for a stream to get to its snapshot. It may never. */
#define EXIT_PATIENCE_S 10

struct save {
	struct cumoor_request request; /* how a background save reports */
	struct cumoor_device *dev;
	struct cumoor_save_options options; /* whose strings are valid only during the call */
	struct path path;		    /* as given */
	struct path name;		    /* of the file, or of the one that shards stand for */
	struct layout layout;
	struct draft draft;
	struct writer writer;
	struct snapshot snapshot;
	struct active_save active; /* has no target until it has begun */
	uint64_t reported_ns;
	atomic_bool cancelled;
	bool committing; /* too late for a cancel */
	sem_t ended;	 /* its thread is detached, since the caller may exit without waiting */
	pid_t process;
};

static bool is_sharded(const struct save *save)
{
	return save->options.shard_bytes || save->options.ranks;
}

static int save_tick(struct writer *writer, uint64_t written)
{
	struct save *save = container_of(writer, struct save, writer);

	save->request.moved = written;
	if (save->options.progress && now_ns() - save->reported_ns >= PROGRESS_NS) {
		save->reported_ns = now_ns();
		if (!save->options.progress(written, save->layout.bytes, save->options.data))
			save->cancelled = true;
	}
	return save->cancelled ? fail(-ECANCELED, "the save was cancelled") : 0;
}

/* A link is replaced, not followed: it may lead to an older checkpoint, or into a shared cache. */
static int open_beside_file(struct save *save)
{
	const char *path = save->path.s, *name = basename(path);
	struct stat st;
	int err = stat(path, &st) ? last_errno() : 0;

	save->name = path_format("%s", name);
	if (!*save->name.s || (!err && S_ISDIR(st.st_mode)))
		return fail(-EISDIR, "it is a folder: name a file in it, or set shard_bytes");
	if (!err && !S_ISREG(st.st_mode))
		return fail(-EINVAL, "it is not a regular file");
	if (err == -ENAMETOOLONG || err == -ENOTDIR)
		return fail_errno(err, "there can be no such file");
	err = draft_open_making_room(&save->draft, name == path ? "." : path_folder(path).s);
	if (!err && save->draft.removed_dead)
		leftovers_tidy(&save->draft, NULL);
	return err;
}

static int open_in_folder(struct save *save)
{
	const struct cumoor_save_options *options = &save->options;
	int err = folder_make(save->path.s);

	if (!err)
		err = draft_open_making_room(&save->draft, save->path.s);
	if (err)
		return err;
	if (options->ranks)
		return rank_begin(&save->draft, save->layout.count, options->rank, options->ranks);
	leftovers_tidy(&save->draft, NULL);
	return 0;
}

static int save_prepare(struct save *save, const struct cumoor_slice *slices, size_t count,
			cumoor_stream s)
{
	const struct cumoor_save_options *options = &save->options;
	int err = save->dev ? device_refuse_capture(save->dev, s, "saving") : settings_load();

	save->name = path_format(SINGLE_NAME);
	if (!err && (options->ranks || options->rank))
		err = rank_draft_name(options->stamp, options->rank, options->ranks,
				      &save->draft.rank_name);
	if (!err)
		err = layout_make(&save->layout, save->dev, slices, count, options);
	save->writer = (struct writer){
		.draft = &save->draft,
		.layout = &save->layout,
		.dev = save->layout.on_device ? save->dev : NULL,
		.home = save->dev,
		.stream = s,
		.tick = save_tick,
	};
	return err;
}

static int save_open(struct save *save)
{
	int err = is_sharded(save) ? open_in_folder(save) : open_beside_file(save);

	if (err)
		return err;
	save->active.target =
		path_format("%s/%s", save->draft.folder.s,
			    save->options.ranks ? save->draft.rank_name.s : save->name.s);
	active_save_begin(&save->active, save->dev);
	return 0;
}

static int save_new(struct cumoor_device *dev, const char *path,
		    const struct cumoor_save_options *options, struct save **out)
{
	int err = *path ? process_check() : fail(-ENOENT, "cannot save: the path is empty");
	struct save *save;

	if (err)
		return err;
	save = calloc(1, sizeof(*save));
	if (!save)
		return fail_no_memory();
	save->dev = dev;
	save->path = path_format("%s", path);
	save->options.struct_size = sizeof(save->options);
	err = options ? struct_copy_in(&save->options, options) : 0;
	if (err)
		free(save);
	else
		*out = save;
	return err;
}

/* Let go of all but @save itself, and leave its result in its request. */
static int save_finish(struct save *save, int err)
{
	if (err)
		request_fail(&save->request, fail_within(err, "cannot save %s", save->path.s));
	writer_close(&save->writer);
	snapshot_drop(&save->snapshot);
	layout_free(&save->layout);
	draft_close(&save->draft);
	if (*save->active.target.s)
		active_save_end(&save->active);
	return request_result(&save->request);
}

/* A file cannot be begun again if part of it came straight from the tensors. */
static int put_file(struct save *save, size_t number, bool copied)
{
	bool can_repeat = !copied || !save->layout.images[number].count;
	int err;

	do
		err = writer_put(&save->writer, number, copied);
	while (leftovers_make_room(&save->draft, err) && can_repeat);
	return err;
}

static int save_commit(struct save *save)
{
	int err;

	writer_drop_stager(&save->writer);
	do
		err = save_tick(&save->writer, save->layout.bytes);
	while (!err && !active_save_is_next(&save->active, WRITER_TICK_NS));
	if (err)
		return err;
	save->committing = true;
	if (save->options.ranks)
		return rank_finish(&save->draft);
	do
		err = is_sharded(save) ? commit_shards(&save->draft, save->layout.count)
				       : commit_file(&save->draft, save->name.s);
	while (leftovers_make_room(&save->draft, err));
	return err;
}

int cumoor_save_slices(struct cumoor_device *dev, const char *path,
		       const struct cumoor_slice *slices, size_t count,
		       const struct cumoor_save_options *options, cumoor_stream s)
{
	autofree struct save *save = NULL;
	int err = path && (slices || !count) ? save_new(dev, path, options, &save) : fail_null();

	if (err)
		return err;
	err = save_prepare(save, slices, count, s);
	if (!err)
		err = save_open(save);
	if (!err && dev)
		err = device_call(dev, stream_sync, s);
	for (size_t i = 0; i < save->layout.count && !err; i++)
		err = put_file(save, i, false);
	if (!err)
		err = save_commit(save);
	if (!err && save->options.progress)
		save->options.progress(save->layout.bytes, save->layout.bytes, save->options.data);
	return save_finish(save, err);
}

static int await_snapshot(struct save *save)
{
	int err;

	while ((err = fence_poll(save->snapshot.taken)) == -EAGAIN || err == -EBUSY) {
		if (save_tick(&save->writer, save->writer.written))
			return -ECANCELED;
		if (exit_wait_ns() > EXIT_PATIENCE_S * NS_PER_S)
			return fail(-ESHUTDOWN, "its stream was still busy %d s after exit()",
				    EXIT_PATIENCE_S);
		sleep_ns(SNAPSHOT_PAUSE_NS);
	}
	return err;
}

static void *background_run(void *data)
{
	struct save *save = data;
	int err = await_snapshot(save);

	for (size_t i = 0; i < save->layout.count && !err; i++) {
		const struct file_image *image = &save->layout.images[i];

		if (image->copied_count || (!image->count && !image->excluded))
			err = put_file(save, i, true);
	}
	if (!err) {
		snapshot_drop(&save->snapshot);
		err = save_commit(save);
	}
	/* Nobody is left to ask. */
	if (err && exit_wait_ns())
		log_message("cannot save %s: %s", save->path.s, cumoor_error());
	save_finish(save, err);
	save->request.done = true;
	sem_post(&save->ended);
	return NULL;
}

/* Wait for the save's thread, and free the save. */
static int background_end(struct cumoor_request *request, bool cancel, cumoor_stream s)
{
	struct save *save = container_of(request, struct save, request);
	int err;

	if (save->process != getpid())
		return fail(-ECHILD, "a save cannot be ended in a forked child");
	save->cancelled = cancel;
	while (sem_wait(&save->ended))
		;
	err = cancel && !save->committing ? 0 : request_result(request);
	if (cancel && save->committing && !err)
		err = fail(-EALREADY, "%s was saved before the cancel", save->path.s);
	free(save);
	return err;
}

/* After this the tensors are no longer needed, once the stream has got here. */
static int detach_from_tensors(struct save *save, cumoor_stream s)
{
	struct layout *layout = &save->layout;
	bool fits;
	int err = 0;

	save->snapshot = (struct snapshot){ .dev = save->dev,
					    .tag = "checkpoint",
					    .images = layout->images,
					    .image_count = layout->count };
	fits = snapshot_reserve(&save->snapshot);
	/* The rest must pass through slots, which are pinned too, and come first. */
	if (!fits && layout->on_device) {
		snapshot_drop(&save->snapshot);
		err = writer_hold_stager(&save->writer);
		if (!err)
			fits = snapshot_reserve(&save->snapshot);
	}
	if (!err && save->dev && (layout->on_host || !fits))
		err = device_call(save->dev, stream_sync, s);
	if (!err)
		err = snapshot_take(&save->snapshot, s);
	/* Only now, so that a slow file system costs its time while the copies run. */
	if (!err)
		err = save_open(save);
	for (size_t i = 0; i < layout->count && !err; i++)
		if (layout->images[i].count || layout->images[i].excluded)
			err = put_file(save, i, false);
	writer_drop_stager(&save->writer);
	return err;
}

int cumoor_save_slices_async(struct cumoor_device *dev, const char *path,
			     const struct cumoor_slice *slices, size_t count,
			     const struct cumoor_save_options *options, cumoor_stream s,
			     struct cumoor_request **request)
{
	struct save *save;
	pthread_t thread;
	int err = path && request && (slices || !count) ? save_new(dev, path, options, &save)
							: fail_null();

	if (err)
		return err;
	save->active.background = true;
	save->request.end = background_end;
	save->process = getpid();
	sem_init(&save->ended, 0, 0);
	err = save_prepare(save, slices, count, s);
	if (!err)
		err = detach_from_tensors(save, s);
	save->options.progress = NULL;
	save->writer.dev = NULL;
	if (!err)
		err = thread_start(&thread, "cumoor-save", NULL, background_run, save);
	if (err) {
		save_finish(save, err);
		free(save);
		return err;
	}
	pthread_detach(thread);
	*request = &save->request;
	return 0;
}

/* NULL if there is no memory. */
static struct cumoor_slice *slices_of(const struct cumoor_entry *entries, size_t count)
{
	struct cumoor_slice *slices = calloc(count + 1, sizeof(*slices));

	for (size_t i = 0; slices && i < count; i++)
		slices[i] = (struct cumoor_slice){ .name = entries[i].name,
						   .dtype = entries[i].dtype,
						   .shape = entries[i].shape,
						   .dims = entries[i].dims,
						   .ptr = (void *)entries[i].ptr };
	return slices;
}

int cumoor_save(struct cumoor_device *dev, const char *path, const struct cumoor_entry *entries,
		size_t count, const struct cumoor_save_options *options, cumoor_stream s)
{
	struct cumoor_slice *slices;
	int err;

	if (!path || (!entries && count))
		return fail_null();
	slices = slices_of(entries, count);
	err = slices ? cumoor_save_slices(dev, path, slices, count, options, s) : fail_no_memory();
	free(slices);
	return err;
}

int cumoor_save_async(struct cumoor_device *dev, const char *path,
		      const struct cumoor_entry *entries, size_t count,
		      const struct cumoor_save_options *options, cumoor_stream s,
		      struct cumoor_request **request)
{
	struct cumoor_slice *slices;
	int err;

	if (!path || !request || (!entries && count))
		return fail_null();
	slices = slices_of(entries, count);
	err = slices ? cumoor_save_slices_async(dev, path, slices, count, options, s, request)
		     : fail_no_memory();
	free(slices);
	return err;
}
