// SPDX-License-Identifier: MIT
/* Graphs with allocation nodes. They take their memory when they are uploaded or launched. */

#include "preload/captures.h"
#include "preload/count/caches.h"
#include "preload/count/claim.h"
#include "preload/count/count.h"
#include "preload/limit.h"

/* Set once a graph allocates on a card that has a limit. */
static _Atomic uint64_t limited_cards;

/* A node that could never be launched, or not be counted for a budget, is refused at once. */
CUresult graphs_admit(const CUmemPoolProps *where, size_t size)
{
	struct cumoor_charge *charge = NULL;
	int card = where->location.id;
	CUresult result = PASS;
	uint64_t limit;

	if (where->location.type != CU_MEM_LOCATION_TYPE_DEVICE || (unsigned int)card >= MAX_CARDS)
		return PASS;
	caches_add_graphs(card);
	limit = allowance_on(card).limit_bytes;
	if (limit != UINT64_MAX)
		limited_cards |= (uint64_t)1 << card;
	result = claim_room(CUMOOR_CHARGE_DEVICE, card, NULL, size > limit ? size : 0, &charge);
	cumoor.charge_destroy(charge);
	return result ? result : PASS;
}

CUresult graphs_admit_node(const CUgraphNodeParams *params)
{
	if (!params || params->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC)
		return PASS;
	return graphs_admit(&params->alloc.poolProps, params->alloc.bytesize);
}

/* Give back what an upload has taken past the limit. With @ask, make room for it to try again. */
static void give_back(int card, bool ask)
{
	uint64_t wanted = caches_graph_bytes(card);

	caches_give_way(CUMOOR_CHARGE_DEVICE, card);
	if (ask)
		claim_from_siblings(card, excess(wanted, caches_graph_bytes(card)));
}

/* Only the driver knows how much a graph needs, so it is asked to take that and then give it back.
 */
CUresult graphs_upload(CUgraphExec graph, CUstream s)
{
	struct place place;

	if (!caches_have_graphs || !place_of_stream(s, &place))
		return PASS;
	for (int tries = 0; tries < 2; tries++) {
		CUresult result = WITH_ROOM(place.card, SOME_BYTES, driver.cuGraphUpload(graph, s));

		if (caches_of_graphs_fit())
			return result;
		RELAXED(driver.cuStreamSynchronize(s));
		for (uint64_t left = limited_cards; left; left &= left - 1)
			give_back(__builtin_ctzll(left), !tries);
	}
	return claim_refuse(CUMOOR_CHARGE_DEVICE);
}

CUresult graphs_launch(CUgraphExec graph, CUstream s)
{
	struct place place;

	if (!caches_have_graphs || stream_is_capturing(s) || !place_of_stream(s, &place))
		return PASS;
	if (limited_cards && graphs_upload(graph, s) == CUDA_ERROR_OUT_OF_MEMORY &&
	    (!claim_from_pool(place.card) || graphs_upload(graph, s)))
		return CUDA_ERROR_OUT_OF_MEMORY;
	return caches_recount(WITH_ROOM(place.card, SOME_BYTES, driver.cuGraphLaunch(graph, s)));
}
