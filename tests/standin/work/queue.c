// SPDX-License-Identifier: MIT
/* Running a stream's work later, on a thread that lives for as long as there is any. */

#include "driver.h"

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static void *serve(void *stream)
{
	CUstream s = stream;

	pthread_mutex_lock(&lock);
	while (s->first) {
		struct work *work = s->first;

		work->run(work);
		s->first = work->next;
		s->done++;
		free(work);
		pthread_cond_broadcast(&progress);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

struct work *work_new(struct work work)
{
	struct work *made = malloc(sizeof(*made));

	if (!made)
		abort();
	*made = work;
	made->next = NULL;
	return made;
}

void queue_add(CUstream s, struct work work)
{
	struct work *added = work_new(work);
	pthread_t thread;

	s->queued++;
	if (s->first) {
		s->last = s->last->next = added;
		return;
	}
	s->first = s->last = added;
	if (pthread_create(&thread, NULL, serve, s))
		abort();
	pthread_detach(thread);
}

void queue_wait(CUstream s, uint64_t point)
{
	while (s->done < point)
		pthread_cond_wait(&progress, &lock);
}

void queues_wait(CUcontext ctx)
{
	for (CUstream s = ctx->streams; s; s = s->next)
		queue_wait(s, s->queued);
}

static void run_wait(const struct work *work)
{
	queue_wait(work->object, work->amount);
}

void queue_add_wait(CUstream s, CUstream other, uint64_t point)
{
	if (s != other && other->done < point)
		queue_add(s, (struct work){ .run = run_wait, .object = other, .amount = point });
}
