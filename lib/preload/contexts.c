// SPDX-License-Identifier: MIT
#include "preload/contexts.h"

#include "preload/captures.h"
#include "preload/cards.h"
#include "preload/count/count.h"
#include "preload/records.h"

struct ending {
	CUresult (*original)(CUdevice card);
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

CUresult context_destroy(CUresult (*original)(CUcontext context), CUcontext context)
{
	uint64_t before = records_now();
	CUresult result = original(context);

	if (result)
		return result;
	forget_what_was_in(context, before);
	captures_forget(context);
	return caches_recount(result);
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

	ending->result = ending->original(ending->card);
	if (!context || ending->result ||
	    driver.cuDevicePrimaryCtxGetState(ending->card, &flags, &active) || active)
		return false;
	captures_forget(context);
	forget_what_was_in(context, before);
	card_forget(ending->card);
	return true;
}

CUresult context_end_primary(CUresult (*original)(CUdevice card), CUdevice card)
{
	struct ending ending = { original, card, CUDA_SUCCESS };

	pthread_rwlock_wrlock(&primaries_lock);
	cumoor.context_end(card, end_primary, &ending);
	pthread_rwlock_unlock(&primaries_lock);
	return caches_recount(ending.result);
}
