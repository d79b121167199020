// SPDX-License-Identifier: MIT
/* Letting go of a buffer's lock: to do something slow, or to wait for another thread. */

#include <pthread.h>

#include "buffer/buffer.h"
#include "gc/defer.h"

/* For the waiters of all buffers. It comes after a buffer's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void buffer_await(struct cumoor_buffer *buffer)
{
	buffer->waiters++;
	pthread_mutex_lock(&lock);
	spin_unlock(&buffer->lock);
	pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
	buffer_lock(buffer);
	buffer->waiters--;
}

void buffer_announce(void)
{
	pthread_mutex_lock(&lock);
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}

void buffer_pause(struct cumoor_buffer *buffer, enum pause pause)
{
	buffer->pause = pause;
	spin_unlock(&buffer->lock);
	callbacks_muted++;
}

void buffer_resume(struct cumoor_buffer *buffer)
{
	callbacks_muted--;
	buffer_lock(buffer);
	buffer->pause = NOT_PAUSED;
	if (buffer->waiters)
		buffer_announce();
}
