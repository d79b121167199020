// SPDX-License-Identifier: MIT
#include "buffer/evict_queue.h"

#include "pool/block.h"

#define OVERTAKERS 32

/* A few looks at each return go round all residents soon enough, at a cost that does not grow. */
#define STALE_PROBES 8
#define SPARED_RETURNS 8

struct allocation {
	uint64_t due; /* the queue's arrivals at which it gets priority; 0 until it first evicts */
	bool of_a_copy;
	bool first; /* it has priority */
};

struct evict_queue evict_queues[MAX_DEVICES + 1];

uint64_t evict_queue_bytes(const struct cumoor_device *dev)
{
	struct evict_queue *queue = evict_queue_of(dev);
	uint64_t bytes;

	light_lock(&queue->lock);
	bytes = queue->bytes;
	light_unlock(&queue->lock);
	return bytes;
}

static bool has_resident_idle_since(struct evict_queue *queue, uint64_t time)
{
	const struct minheap *heap = &queue->copies;

	for (size_t i = 0; i < min_u64(heap->count, STALE_PROBES); i++) {
		queue->probe = (queue->probe + 1) % heap->count;
		if (last_use(container_of(heap->nodes[queue->probe], struct copy, node)) < time)
			return true;
	}
	return false;
}

static void judge_return(struct evict_queue *queue, struct copy *copy)
{
	bool soon = has_resident_idle_since(queue, last_use(copy));

	if (soon && copy->cold)
		copy->spared = SPARED_RETURNS;
	copy->cold = !soon && !copy->spared;
	copy->spared -= !soon && copy->spared;
}

int evict_queue_add(struct copy *copy)
{
	struct evict_queue *queue = evict_queue_of(copy->dev);
	int err;

	light_lock(&queue->lock);
	if (copy->evicted)
		judge_return(queue, copy);
	copy->evicted = false;
	evict_queue_touch(copy);
	copy->node.key = evict_queue_key(copy);
	err = minheap_add(&queue->copies, &copy->node);
	queue->bytes += err ? 0 : round_up(copy->buffer->size, BLOCK_ALIGN);
	light_unlock(&queue->lock);
	return err;
}

void evict_queue_strand(struct copy *copy)
{
	struct evict_queue *queue = evict_queue_of(copy->dev);

	assert_held(&queue->lock);
	copy->stranded_until = queue->round + 1;
	if (!queue->round_ends)
		queue->round_ends = queue->departures + queue->copies.count + 1;
}

/* Equal keys are in order, and a search raises each that it meets. */
static void begin_round(struct evict_queue *queue)
{
	queue->round++;
	queue->round_ends = 0;
	for (size_t i = 0; i < queue->copies.count; i++)
		queue->copies.nodes[i]->key = 0;
}

void evict_queue_remove(struct copy *copy)
{
	struct evict_queue *queue = evict_queue_of(copy->dev);

	assert_held(&copy->buffer->lock);
	light_lock(&queue->lock);
	minheap_remove(&queue->copies, &copy->node);
	queue->bytes -= round_up(copy->buffer->size, BLOCK_ALIGN);
	queue->departures++;
	if (queue->round_ends && queue->departures >= queue->round_ends)
		begin_round(queue);
	copy->stranded_until = 0;
	copy->cold &= copy->evicted;
	copy->prefetched = false;
	light_unlock(&queue->lock);
}

void evict_queue_update(struct copy *copy)
{
	struct evict_queue *queue = evict_queue_of(copy->dev);

	light_lock(&queue->lock);
	minheap_rekey(&queue->copies, &copy->node, evict_queue_key(copy));
	light_unlock(&queue->lock);
}

void evict_queue_note_fixed(struct copy *copy)
{
	struct evict_queue *queue = evict_queue_of(copy->dev);
	uint64_t bytes = round_up(copy->buffer->size, BLOCK_ALIGN);

	light_lock(&queue->lock);
	queue->bytes = copy->fixed ? queue->bytes - bytes : queue->bytes + bytes;
	minheap_rekey(&queue->copies, &copy->node, evict_queue_key(copy));
	light_unlock(&queue->lock);
}

void evict_queue_unstrand(const struct cumoor_buffer *buffer)
{
	for (struct copy *copy = buffer->copies; copy; copy = copy->next) {
		if (unlikely(copy->stranded_until)) {
			copy->stranded_until = 0;
			evict_queue_update(copy);
		}
	}
}

/* A thread's allocation on a device may need one in pinned memory, but never on another device. */
static struct allocation *own_allocation(const struct cumoor_device *dev)
{
	static _Thread_local struct allocation on_device, pinned;

	return dev ? &on_device : &pinned;
}

static void await_holder(struct evict_queue *queue)
{
	while (queue->reserved)
		light_wait(&queue->lock, &queue->reserved);
}

void allocation_begin(const struct cumoor_device *dev)
{
	struct evict_queue *queue = evict_queue_of(dev);

	if (priority_is_taken(dev)) {
		light_lock(&queue->lock);
		await_holder(queue);
		light_unlock(&queue->lock);
	}
	own_allocation(dev)->of_a_copy = true;
}

void priority_take_if_due(const struct cumoor_device *dev)
{
	struct allocation *own = own_allocation(dev);
	struct evict_queue *queue = evict_queue_of(dev);
	uint64_t arrivals;

	/* One inside something else, such as a fill function, may be holding up a holder. */
	if (own->first || (callbacks_muted && !own->of_a_copy))
		return;
	light_lock(&queue->lock);
	arrivals = queue->copies.count + queue->departures;
	if (!own->due)
		own->due = arrivals + OVERTAKERS;
	if (arrivals >= own->due) {
		await_holder(queue);
		queue->reserved = own->first = true;
		callbacks_muted++; /* one that acquired a buffer would wait for this thread */
	}
	light_unlock(&queue->lock);
}

void allocation_end(const struct cumoor_device *dev)
{
	struct allocation *own = own_allocation(dev);
	struct evict_queue *queue = evict_queue_of(dev);

	if (own->first) {
		light_lock(&queue->lock);
		queue->reserved = false;
		futex_wake_all(&queue->reserved);
		light_unlock(&queue->lock);
		callbacks_muted--;
	}
	*own = (struct allocation){ 0 };
}
