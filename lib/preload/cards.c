// SPDX-License-Identifier: MIT
#include "preload/cards.h"

#include <pthread.h>
#include <stdatomic.h>

struct card cards[MAX_CARDS];
_Atomic int cards_active;

static pthread_mutex_t borrowing = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int cards_seen; /* one more than the highest with a primary context */

bool place_of_context(CUcontext context, struct place *place)
{
	*place = (struct place){ context, 0 };
	for (; context && place->card < cards_seen; place->card++)
		if (cards[place->card].primary == context)
			return true;
	return context && !IN_CONTEXT(context, driver.cuCtxGetDevice(&place->card)) &&
	       (unsigned int)place->card < MAX_CARDS;
}

bool place_of_thread(struct place *place)
{
	CUcontext context;

	return !driver.cuCtxGetCurrent(&context) && place_of_context(context, place);
}

bool place_of_stream(CUstream s, struct place *place)
{
	CUcontext context;

	return !driver.cuStreamGetCtx(s, &context) && place_of_context(context, place);
}

CUcontext card_primary(int card)
{
	CUcontext context = (unsigned int)card < MAX_CARDS ? cards[card].primary : NULL;
	unsigned int flags;
	int active = 0;

	if (context || (unsigned int)card >= MAX_CARDS ||
	    driver.cuDevicePrimaryCtxGetState(card, &flags, &active) || !active ||
	    driver.cuDevicePrimaryCtxRetain(&context, card))
		return context;
	driver.cuDevicePrimaryCtxRelease_v2(card);
	cards_active += !atomic_exchange(&cards[card].primary, context);
	for (int seen = cards_seen; seen <= card; seen = cards_seen)
		atomic_compare_exchange_weak(&cards_seen, &seen, card + 1);
	return context;
}

CUresult card_note_retained(CUresult result, int card)
{
	if (!result && layer_mode == LAYER_POOL)
		card_primary(card);
	return result;
}

static bool has(int card, CUdevice_attribute attribute)
{
	int value = 0;

	return !driver.cuDeviceGetAttribute(&value, attribute, card) && value;
}

static void borrow(int index)
{
	struct card *card = &cards[index];
	struct cumoor_device *dev;

	if (card->dev || !card_primary(index) || cumoor.context_borrow(index, &dev) ||
	    cumoor.stream_create(dev, &card->quiet) || cumoor.stream_attach(dev, card->quiet))
		return;
	card->copies_directly =
		has(index, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES);
	card->maps_host = has(index, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
	card->dev = dev;
}

struct card *card_borrow(int card)
{
	if (!cards[card].dev) {
		pthread_mutex_lock(&borrowing);
		borrow(card);
		pthread_mutex_unlock(&borrowing);
	}
	return cards[card].dev ? &cards[card] : NULL;
}

struct card *card_borrow_at(struct place place)
{
	return card_primary(place.card) == place.context ? card_borrow(place.card) : NULL;
}

void card_forget(int card)
{
	pthread_mutex_lock(&borrowing);
	cards[card].dev = NULL;
	cards_active -= atomic_exchange(&cards[card].primary, NULL) != NULL;
	cards[card].most_pooled = cards[card].pooled;
	pthread_mutex_unlock(&borrowing);
}
