// SPDX-License-Identifier: MIT
#include "platform/host_queue.h"

#include <string.h>

#include "platform/host.h"
#include "platform/host_float.h"
#include "sys/error.h"
#include "sys/list.h"
#include "sys/process.h"

struct item {
	struct list link;
	struct host_work work;
};

struct host_queue {
	pthread_mutex_t lock;
	pthread_cond_t work, progress;
	struct list items;
	_Atomic uint64_t pushed, finished;
	bool open, running;
	struct host_queue *next;
};

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER; /* before any queue's */
static struct host_queue *all;

static void work_run(const struct host_work *w)
{
	host_chance_delay();
	switch (w->kind) {
	case WORK_COPY:
		memcpy(w->copy.dst, w->copy.src, w->copy.size);
		break;
	case WORK_FILL:
		memset(w->fill.dst, w->fill.value, w->fill.size);
		break;
	case WORK_SCATTER:
		for (size_t i = 0; i < w->scatter.count; i++) {
			const struct cumoor_piece *piece = &w->scatter.pieces[i];

			memcpy(piece->dst, piece->src, piece->size);
		}
		break;
	case WORK_ADD:
		floats_add(w->add.dst, w->add.src, w->add.count, w->add.type);
		break;
	case WORK_CALL:
		w->call.fn(w->call.data);
		break;
	case WORK_WAIT:
		host_ticket_wait(w->wait);
		break;
	}
}

static void *queue_run(void *data)
{
	struct host_queue *queue = data;

	pthread_mutex_lock(&queue->lock);
	while (queue->open || !list_empty(&queue->items)) {
		struct item *item = container_of(queue->items.next, struct item, link);

		if (list_empty(&queue->items)) {
			pthread_cond_wait(&queue->work, &queue->lock);
			continue;
		}
		list_remove(&item->link);
		pthread_mutex_unlock(&queue->lock);
		work_run(&item->work);
		free(item);
		pthread_mutex_lock(&queue->lock);
		queue->finished++;
		pthread_cond_broadcast(&queue->progress);
	}
	queue->running = false;
	pthread_mutex_unlock(&queue->lock);
	return NULL;
}

static bool queue_reopen(struct host_queue *queue)
{
	bool idle;

	pthread_mutex_lock(&queue->lock);
	idle = !queue->open && !queue->running;
	if (idle)
		queue->open = true;
	pthread_mutex_unlock(&queue->lock);
	return idle;
}

static struct host_queue *queue_new(void)
{
	struct host_queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return NULL;
	pthread_mutex_init(&queue->lock, NULL);
	pthread_cond_init(&queue->work, NULL);
	pthread_cond_init(&queue->progress, NULL);
	list_init(&queue->items);
	queue->open = true;
	queue->next = all;
	all = queue;
	return queue;
}

int host_queue_open(struct host_queue **queue)
{
	struct host_queue *found;

	pthread_mutex_lock(&all_lock);
	for (found = all; found && !queue_reopen(found);)
		found = found->next;
	*queue = found ? found : queue_new();
	pthread_mutex_unlock(&all_lock);
	return *queue ? 0 : -ENOMEM;
}

void host_queue_close(struct host_queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->open = false;
	pthread_cond_signal(&queue->work);
	pthread_mutex_unlock(&queue->lock);
}

static int queue_start(struct host_queue *queue)
{
	pthread_t thread;

	if (thread_start(&thread, "cumoor-stream", NULL, queue_run, queue))
		return -ENOMEM;
	pthread_detach(thread);
	queue->running = true;
	return 0;
}

int host_queue_push(struct host_queue *queue, const struct host_work *work)
{
	struct item *item = malloc(sizeof(*item));
	int err;

	if (!item)
		return -ENOMEM;
	item->work = *work;
	pthread_mutex_lock(&queue->lock);
	err = queue->running ? 0 : queue_start(queue);
	if (!err) {
		list_append(&queue->items, &item->link);
		queue->pushed++;
		pthread_cond_signal(&queue->work);
	}
	pthread_mutex_unlock(&queue->lock);
	if (err)
		free(item);
	return err;
}

struct host_ticket host_queue_tail(struct host_queue *queue)
{
	return (struct host_ticket){ queue, queue->pushed };
}

bool host_ticket_passed(struct host_ticket ticket)
{
	return !ticket.queue || ticket.queue->finished >= ticket.number;
}

void host_ticket_wait(struct host_ticket ticket)
{
	if (host_ticket_passed(ticket))
		return;
	pthread_mutex_lock(&ticket.queue->lock);
	while (!host_ticket_passed(ticket))
		pthread_cond_wait(&ticket.queue->progress, &ticket.queue->lock);
	pthread_mutex_unlock(&ticket.queue->lock);
}
