// SPDX-License-Identifier: MIT
/*
 * The host platform's streams, events and captures. As in the driver, handles are reused, an event
 * belongs to its device, and a capture is ruined by any call that it cannot record.
 */

#include <pthread.h>

#include "platform/host/graph.h"
#include "platform/host/host.h"
#include "platform/pause.h"
#include "platform/platform.h"
#include "sys/error.h"
#include "sys/settings.h"

struct host_stream {
	struct host_device *device; /* NULL once destroyed */
	struct host_queue *queue;
	uint64_t id;
	struct host_graph *capture;
	size_t last; /* the node of that capture that its next work follows */
	struct host_stream *next;
	struct host_stream *next_closed;
};

struct host_event {
	struct host_device *device;
	struct host_ticket ticket;
	uint64_t capture; /* the one it was last recorded in, or 0 */
	size_t node;	  /* that it follows there */
	bool timed;
	_Atomic uint64_t ns;
};

static struct mutex lock; /* guards all of the above */
static struct host_stream *streams, *closed;
static uint64_t last_id;

static pthread_once_t per_thread_once = PTHREAD_ONCE_INIT;
static pthread_key_t per_thread_key; /* an array with a stream for each device */

static struct host_stream *stream_open(struct host_device *device)
{
	struct host_stream *stream;

	assert_held(&lock);
	if (!closed) {
		closed = calloc(1, sizeof(*closed));
		if (!closed)
			return NULL;
		closed->next = streams;
		streams = closed;
	}
	stream = closed;
	if (host_queue_open(device, &stream->queue))
		return NULL;
	closed = stream->next_closed;
	stream->device = device;
	stream->id = ++last_id;
	return stream;
}

static void capture_stop(const struct host_graph *graph)
{
	assert_held(&lock);
	for (struct host_stream *stream = streams; stream; stream = stream->next)
		if (stream->capture == graph)
			stream->capture = NULL;
}

static void stream_close(struct host_stream *stream)
{
	struct host_graph *graph = stream->capture;

	assert_held(&lock);
	if (graph && graph->origin == stream) {
		capture_stop(graph);
		host_graph_free(graph);
	}
	host_queue_close(stream->queue);
	stream->device = NULL;
	stream->capture = NULL;
	stream->next_closed = closed;
	closed = stream;
}

static void per_thread_close(void *data)
{
	struct host_stream **own = data;

	LOCK_SCOPE();
	for (int i = 0; i < MAX_DEVICES; i++)
		if (own[i])
			stream_close(own[i]);
	free(own);
}

static void per_thread_init(void)
{
	pthread_key_create(&per_thread_key, per_thread_close);
}

static struct host_stream **per_thread_slot(const struct host_device *device)
{
	struct host_stream **own;

	pthread_once(&per_thread_once, per_thread_init);
	own = pthread_getspecific(per_thread_key);
	if (!own) {
		own = calloc(MAX_DEVICES, sizeof(struct host_stream *));
		pthread_setspecific(per_thread_key, own);
	}
	return own ? &own[device->ordinal] : NULL;
}

/* NULL if @s is destroyed or another device's. */
static struct host_stream *stream_of(struct host_device *device, cumoor_stream s)
{
	struct host_stream *stream = (struct host_stream *)s, **slot;

	assert_held(&lock);
	if (platform_check_stream(s))
		return NULL;
	if ((uintptr_t)s > (uintptr_t)CUMOOR_STREAM_PER_THREAD)
		return stream->device == device ? stream : NULL;
	slot = s == CUMOOR_STREAM_PER_THREAD ? per_thread_slot(device) : &device->legacy;
	if (slot && !*slot)
		*slot = stream_open(device);
	return slot ? *slot : NULL;
}

/* Why stream_of() gave NULL: the default streams are made at their first use. */
static int no_stream(cumoor_stream s)
{
	return (uintptr_t)s > (uintptr_t)CUMOOR_STREAM_PER_THREAD ? -EINVAL : -ENOMEM;
}

static int ruin(struct host_graph *graph)
{
	assert_held(&lock);
	if (graph)
		graph->ruined = true;
	platform_cause = "the call is not allowed during a capture, and has ruined it";
	return -ENOTSUP;
}

static struct host_graph *capture_find(uint64_t id)
{
	assert_held(&lock);
	for (struct host_stream *stream = streams; stream; stream = stream->next)
		if (stream->capture && stream->capture->id == id)
			return stream->capture;
	return NULL;
}

/* For the calls that a capture cannot record. */
static int stream_outside_capture(void *ctx, cumoor_stream s, struct host_stream *copy)
{
	struct host_stream *stream;

	LOCK_SCOPE();
	stream = stream_of(ctx, s);
	if (!stream)
		return no_stream(s);
	*copy = *stream;
	return stream->capture ? ruin(stream->capture) : 0;
}

static int stream_push(struct host_stream *stream, const struct host_work *work)
{
	assert_held(&lock);
	if (stream->capture)
		return host_graph_add(stream->capture, work, &stream->last, 0);
	return host_queue_push(stream->queue, work);
}

static int push(void *ctx, cumoor_stream s, const struct host_work *work)
{
	struct host_stream *stream;

	LOCK_SCOPE();
	stream = stream_of(ctx, s);
	return stream ? stream_push(stream, work) : no_stream(s);
}

static int push_fallible(void *ctx, cumoor_stream s, const struct host_work *work)
{
	PAUSE_SCOPE();
	return host_chance_failure() ?: push(ctx, s, work);
}

int host_stream_create(void *ctx, bool urgent, cumoor_stream *s)
{
	int err = host_chance_failure();

	if (err)
		return err;
	LOCK_SCOPE();
	*s = (cumoor_stream)stream_open(ctx);
	return *s ? 0 : -ENOMEM;
}

int host_stream_destroy(void *ctx, cumoor_stream s)
{
	LOCK_SCOPE();
	if ((uintptr_t)s <= (uintptr_t)CUMOOR_STREAM_PER_THREAD || !stream_of(ctx, s))
		return -EINVAL;
	stream_close((struct host_stream *)s);
	return 0;
}

int host_stream_id(void *ctx, cumoor_stream s, uint64_t *id)
{
	struct host_stream stream;
	int err = stream_outside_capture(ctx, s, &stream);

	*id = err ? 0 : stream.id;
	return err;
}

int host_stream_capture(void *ctx, cumoor_stream s, uint64_t *id)
{
	const struct host_stream *stream;

	LOCK_SCOPE();
	stream = stream_of(ctx, s);
	*id = 0;
	if (stream && stream->capture)
		*id = stream->capture->ruined ? RUINED_CAPTURE : stream->capture->id;
	return stream ? 0 : no_stream(s);
}

int host_stream_query(void *ctx, cumoor_stream s)
{
	struct host_stream stream;
	int err = stream_outside_capture(ctx, s, &stream);

	return err || host_ticket_passed(host_queue_tail(stream.queue)) ? err : -EAGAIN;
}

int host_stream_sync(void *ctx, cumoor_stream s)
{
	struct host_stream stream;
	int err = stream_outside_capture(ctx, s, &stream);

	if (!err)
		host_ticket_wait(host_queue_tail(stream.queue));
	return err;
}

static int capture_join(struct host_stream *stream, const struct host_event *event)
{
	struct host_graph *graph = capture_find(event->capture);

	if (!graph || (stream->capture && stream->capture != graph))
		return ruin(stream->capture);
	if (stream->capture)
		return host_graph_add(graph, &(struct host_work){ .kind = WORK_WAIT },
				      &stream->last, event->node);
	stream->capture = graph;
	stream->last = event->node;
	return 0;
}

int host_stream_wait(void *ctx, cumoor_stream s, void *handle)
{
	const struct host_event *event = handle;
	struct host_stream *stream;
	int err = host_chance_failure();

	if (err)
		return err;
	LOCK_SCOPE();
	stream = stream_of(ctx, s);
	if (!stream)
		return no_stream(s);
	if (event->capture)
		return capture_join(stream, event);
	if (stream->capture)
		return ruin(stream->capture);
	if (host_ticket_passed(event->ticket))
		return 0;
	return stream_push(stream, &(struct host_work){ WORK_WAIT, .wait = event->ticket });
}

int host_stream_call(void *ctx, cumoor_stream s, void (*fn)(void *data), void *data)
{
	return push(ctx, s, &(struct host_work){ WORK_CALL, .call = { fn, data } });
}

int host_copy(void *ctx, void *dst, const void *src, size_t size, cumoor_stream s)
{
	return push_fallible(ctx, s, &(struct host_work){ WORK_COPY, .copy = { dst, src, size } });
}

int host_fill(void *ctx, void *dst, uint8_t value, size_t size, cumoor_stream s)
{
	return push_fallible(ctx, s,
			     &(struct host_work){ WORK_FILL, .fill = { dst, size, value } });
}

int host_scatter(void *ctx, const struct cumoor_piece *pieces, size_t count, cumoor_stream s)
{
	return push_fallible(ctx, s,
			     &(struct host_work){ WORK_SCATTER, .scatter = { pieces, count } });
}

int host_add(void *ctx, void *dst, const void *src, size_t count, enum cumoor_float type,
	     cumoor_stream s)
{
	return push_fallible(ctx, s,
			     &(struct host_work){ WORK_ADD, .add = { dst, src, count, type } });
}

int host_event_create(void *ctx, void **handle)
{
	struct host_event *event;
	int err = host_chance_failure();

	if (err)
		return err;
	event = calloc(1, sizeof(*event));
	if (!event)
		return -ENOMEM;
	event->device = ctx;
	*handle = event;
	return 0;
}

int host_stamp_create(void *ctx, void **handle)
{
	int err = host_event_create(ctx, handle);

	if (!err)
		((struct host_event *)*handle)->timed = true;
	return err;
}

static void note_time(void *handle)
{
	((struct host_event *)handle)->ns = now_ns();
}

int host_event_record(void *ctx, void *handle, cumoor_stream s)
{
	struct host_event *event = handle;
	struct host_stream *stream;
	int err = host_chance_failure();

	if (err)
		return err;
	LOCK_SCOPE();
	stream = stream_of(ctx, s);
	if (!stream || event->device != ctx)
		return stream ? -EINVAL : no_stream(s);
	if (event->timed &&
	    stream_push(stream, &(struct host_work){ WORK_CALL, .call = { note_time, event } }))
		return -ENOMEM;
	event->ticket = host_queue_tail(stream->queue);
	event->capture = stream->capture ? stream->capture->id : 0;
	event->node = stream->last;
	return 0;
}

int host_event_record_all(void *ctx, void *handle)
{
	struct host_device *device = ctx;
	struct host_event *event = handle;
	int err = event->device == device ? host_chance_failure() : -EINVAL;

	if (err)
		return err;
	LOCK_SCOPE();
	for (struct host_stream *stream = streams; stream; stream = stream->next)
		if (stream->device == device && stream->capture)
			err = ruin(stream->capture);
	if (!err && !device->joiner)
		err = host_queue_open(NULL, &device->joiner);
	if (!err)
		err = host_queue_join(device->joiner, device, &event->ticket);
	if (!err)
		event->capture = 0;
	return err;
}

static int event_ticket(const struct host_event *event, struct host_ticket *ticket)
{
	LOCK_SCOPE();
	*ticket = event->ticket;
	return event->capture ? ruin(capture_find(event->capture)) : 0;
}

int host_event_query(void *ctx, void *event)
{
	struct host_ticket ticket;
	int err = event_ticket(event, &ticket);

	return err || host_ticket_passed(ticket) ? err : -EAGAIN;
}

int host_event_sync(void *ctx, void *event)
{
	struct host_ticket ticket;
	int err = event_ticket(event, &ticket);

	if (!err)
		host_ticket_wait(ticket);
	return err;
}

int host_stamp_elapsed(void *ctx, void *from, void *to, uint64_t *ns)
{
	const struct host_event *first = from, *second = to;
	int err = first->timed && second->timed ? host_event_query(ctx, from) : -EINVAL;

	if (!err)
		err = host_event_query(ctx, to);
	*ns = err ? 0 : excess(second->ns, first->ns);
	return err;
}

int host_graph_begin(void *ctx, cumoor_stream s)
{
	const struct host_device *device = ctx;
	struct host_stream *stream;

	LOCK_SCOPE();
	stream = stream_of(ctx, s);
	if (!stream || stream->capture || stream == device->legacy)
		return -EINVAL;
	stream->capture = calloc(1, sizeof(*stream->capture));
	if (!stream->capture)
		return -ENOMEM;
	stream->capture->id = ++last_id;
	stream->capture->origin = stream;
	stream->last = 0;
	return 0;
}

int host_graph_end(void *ctx, cumoor_stream s, void **handle)
{
	struct host_stream *stream;
	struct host_graph *graph;
	int err;

	LOCK_SCOPE();
	stream = stream_of(ctx, s);
	graph = stream ? stream->capture : NULL;
	if (!graph || graph->origin != stream)
		return -EINVAL;
	capture_stop(graph);
	err = graph->ruined ? ruin(NULL) : host_graph_check_joined(graph, stream->last);
	if (err)
		host_graph_free(graph);
	else
		*handle = graph;
	return err;
}

int host_graph_launch(void *ctx, void *handle, cumoor_stream s)
{
	const struct host_graph *graph = handle;
	autofree size_t *order = host_graph_shuffle(graph);
	int err = order ? 0 : -ENOMEM;

	PAUSE_SCOPE();
	for (size_t i = 0; i < graph->count && !err; i++)
		if (graph->nodes[order[i]].work.kind != WORK_WAIT)
			err = push(ctx, s, &graph->nodes[order[i]].work);
	return err;
}

int host_graph_destroy(void *ctx, void *handle)
{
	host_graph_free(handle);
	return 0;
}
