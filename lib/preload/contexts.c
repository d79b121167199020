// SPDX-License-Identifier: MIT
#include "preload/contexts.h"

#include "preload/captures.h"
#include "preload/cards.h"
#include "preload/count/count.h"
#include "preload/gate/gate.h"
#include "preload/records.h"

struct ending {
	CUresult (*original)(CUdevice card); /* NULL to destroy `green` */
	struct CUgreenCtx_st *green;
	CUdevice card;
	CUresult result;
};

pthread_rwlock_t primaries_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

/* By now another thread may have a new context with the same handle, and records of it. */
static void forget_what_was_in(CUcontext context, uint64_t before)
{
	table_sweep(&addresses, context, before);
	table_sweep(&arrays, context, before);
}

static CUresult forget_destroyed(CUcontext context, uint64_t before)
{
	forget_what_was_in(context, before);
	table_sweep(&own_contexts, context, before);
	captures_forget(context);
	return caches_recount(CUDA_SUCCESS);
}

CUresult context_note_created(CUresult result, const CUcontext *context)
{
	struct record *record = result ? NULL : record_new(CONTEXT, -1, *context);

	if (record) {
		record->start = (uintptr_t)*context;
		if (table_add(&own_contexts, record))
			return result;
		record_free(record);
	}
	if (!result)
		gate_condemn("it has run out of host memory");
	return result;
}

CUresult context_destroy(CUresult (*original)(CUcontext context), CUcontext context)
{
	uint64_t before = records_now();

	return original(context) ?: forget_destroyed(context, before);
}

/* The context must be current, and stays so unless this has destroyed it. */
CUresult context_detach(CUcontext context)
{
	uint64_t before = records_now();
	CUresult result = driver.cuCtxDetach(context);
	CUcontext current;

	if (result || driver.cuCtxGetCurrent(&current) || current == context)
		return result;
	return forget_destroyed(context, before);
}

/* Others may hold references that the layer never saw, so only the driver can say what became of
 * it. */
static bool end_primary(void *data)
{
	struct ending *ending = data;
	CUcontext context = card_primary(ending->card);
	uint64_t before = records_now();
	unsigned int flags;
	int active = 1;

	ending->result = ending->original ? ending->original(ending->card)
					  : driver.cuGreenCtxDestroy(ending->green);
	if (!context || ending->result ||
	    driver.cuDevicePrimaryCtxGetState(ending->card, &flags, &active) || active)
		return false;
	captures_forget(context);
	forget_what_was_in(context, before);
	card_forget(ending->card);
	return true;
}

static CUresult end(struct ending ending)
{
	pthread_rwlock_wrlock(&primaries_lock);
	cumoor.context_end(ending.card, end_primary, &ending);
	pthread_rwlock_unlock(&primaries_lock);
	return caches_recount(ending.result);
}

CUresult context_end_primary(CUresult (*original)(CUdevice card), CUdevice card)
{
	return end((struct ending){ .original = original, .card = card });
}

CUresult context_from_green(CUcontext *context, struct CUgreenCtx_st *green)
{
	CUresult result = driver.cuCtxFromGreenCtx(context, green);
	struct record *record;
	struct place place;

	if (result || context_owner(*context) != *context || !place_of_context(*context, &place) ||
	    !(record = record_new(GREEN, place.card, NULL)))
		return result;
	record->start = (uintptr_t)*context;
	record->owner = card_primary(place.card);
	if (!record->owner || !table_add(&greens, record))
		record_free(record);
	return result;
}

/* This releases the primary context. */
CUresult context_destroy_green(struct CUgreenCtx_st *green)
{
	struct record *record;
	struct place place;
	CUcontext context;
	CUresult result;

	if (driver.cuCtxFromGreenCtx(&context, green) || !place_of_context(context, &place))
		return PASS;
	record = table_take(&greens, (uintptr_t)context, KIND(GREEN));
	result = end((struct ending){ .green = green, .card = place.card });
	if (!result && context != cards[place.card].primary)
		captures_forget(context);
	return table_finish(&greens, record, result);
}

CUcontext context_owner(CUcontext context)
{
	struct record green;

	return table_find(&greens, (uintptr_t)context, &green) ? green.owner : context;
}
