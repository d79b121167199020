// SPDX-License-Identifier: MIT
#include "preload/count/claim.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>

#include "preload/contexts.h"
#include "preload/count/caches.h"
#include "preload/gate/gate.h"
#include "preload/limit.h"

static bool is_refusal(int err)
{
	return err == -ENOMEM || err == -EDQUOT || err == -EMFILE;
}

CUresult claim_note(enum cumoor_charge_kind kind, CUresult result)
{
	if (result == CUDA_ERROR_OUT_OF_MEMORY)
		cumoor.refusals_report(kind, 1);
	return result;
}

CUresult claim_refuse(enum cumoor_charge_kind kind)
{
	static _Atomic bool said;

	layer_say_once(&said, "");
	return claim_note(kind, CUDA_ERROR_OUT_OF_MEMORY);
}

static CUresult refuse_uncounted(void)
{
	static _Atomic bool said;

	if (!atomic_exchange(&said, true))
		fputs("cumoor: the job has a budget, so it gets no memory that cannot be counted: "
		      "unset CUMOOR_PLATFORM\n",
		      stderr);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult claim_room(enum cumoor_charge_kind kind, int card, const char *tag, uint64_t bytes,
		    struct cumoor_charge **charge)
{
	static _Atomic bool said;
	int err;

	if (layer_refuses && kind == CUMOOR_CHARGE_DEVICE)
		return refuse_uncounted();
	err = cumoor.charge_create(kind, card, tag, bytes, charge);
	if (is_refusal(err) && caches_give_way(kind, card))
		err = cumoor.charge_create(kind, card, tag, bytes, charge);
	if (is_refusal(err))
		return claim_refuse(kind);
	if (err && err != -ESHUTDOWN && err != -ECHILD)
		layer_say_once(&said,
			       "; so the program's own memory is neither counted nor limited");
	return err ? PASS : CUDA_SUCCESS;
}

void claim_from_siblings(int card, uint64_t bytes)
{
	struct cumoor_charge *charge;

	if (bytes && !cumoor.charge_create(CUMOOR_CHARGE_DEVICE, card, NULL, bytes, &charge))
		cumoor.charge_destroy(charge);
}

bool claim_from_pool(int card)
{
	uint64_t before = allowance_on(card).pool_bytes;
	const struct card *borrowed = before ? card_borrow(card) : NULL;

	return borrowed && !cumoor.trim(borrowed->dev, 0) && allowance_on(card).pool_bytes < before;
}

bool claim_for_driver(void)
{
	struct place place;

	return layer_mode >= LAYER_ON && gate_is_outermost() && place_of_thread(&place) &&
	       claim_from_pool(place.card);
}

/* No neighbour is to blame for a request that is larger than the card. */
static bool could_fit(int card, uint64_t bytes)
{
	size_t total;

	return bytes && !driver.cuDeviceTotalMem_v2(&total, card) && bytes <= total;
}

/* Only a context can say how much is free. */
bool claim_from_neighbours(int card, uint64_t bytes)
{
	size_t available = bytes, total;
	struct place place;

	if (!could_fit(card, bytes))
		return false;
	if (place_of_thread(&place) && place.card == card)
		RELAXED(driver.cuMemGetInfo_v2(&available, &total));
	return cumoor.neighbours_ask(card, excess(bytes, available));
}

void claim_name_neighbours(int card, uint64_t bytes)
{
	static _Atomic bool said;

	if (!said && could_fit(card, bytes) && cumoor.neighbours_name(card))
		layer_say_once(&said, "");
}

CUresult claim_begin(enum record_kind record_kind, enum cumoor_charge_kind kind, const char *tag,
		     uint64_t bytes, struct record **record)
{
	struct place place;
	CUresult result;

	if (!bytes || !place_of_thread(&place))
		return PASS;
	*record = record_new(record_kind, place.card, context_owner(place.context));
	if (!*record)
		return CUDA_ERROR_OUT_OF_MEMORY;
	result = claim_room(kind, place.card, tag, bytes, &(*record)->charge);
	if (result)
		record_free(*record);
	return result;
}

CUresult claim_end(struct table *table, struct record *record, CUresult result, uint64_t used,
		   uint64_t reserved)
{
	if (!result)
		cumoor.charge_set(record->charge, used, reserved);
	if (result || !table_add(table, record))
		record_free(record);
	return result;
}
