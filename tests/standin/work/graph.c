// SPDX-License-Identifier: MIT
/*
 * Graphs, and the memory of their allocation nodes. The order of capture is one in which a graph
 * may run, so a graph is a list.
 */

#include "driver.h"

struct CUgraphExec_st {
	struct handle handle;
	const struct work *first;
	bool frees_on_launch;
};

/* What each card keeps for its graphs to share, until it is trimmed. */
static size_t reserved[STANDIN_CARDS];

/* These two take effect at the launch. The bytes of a graph's block are there for good. */
static void mark_allocated(const struct work *node)
{
	((struct range *)node->object)->freed = false;
}

static void mark_freed(const struct work *node)
{
	((struct range *)node->object)->freed = true;
}

CUgraph graph_new(void)
{
	CUgraph graph = handle_new(sizeof(*graph), NULL);

	graph->end = &graph->first;
	return graph;
}

void graph_add(CUgraph graph, struct work work)
{
	*graph->end = work_new(work);
	graph->end = &(*graph->end)->next;
}

CUresult graph_alloc(CUgraph graph, int card, size_t size, CUdeviceptr *ptr)
{
	struct range wanted = { .kind = GRAPH, .size = size, .card = card, .freed = true }, *range;

	TRY(backing_new(-1, size, card, 0, &wanted.backing));
	range = range_add(wanted);
	graph_add(graph, (struct work){ .run = mark_allocated, .object = range });
	*ptr = range->base;
	return CUDA_SUCCESS;
}

/* Outside a capture @s may be NULL. */
CUresult graph_free(CUstream s, struct range *range)
{
	if (s && s->capture) {
		graph_add(s->capture, (struct work){ .run = mark_freed, .object = range });
		return CUDA_SUCCESS;
	}
	REQUIRE(!range->freed);
	range->freed = true;
	return CUDA_SUCCESS;
}

static size_t live_bytes(int card)
{
	size_t bytes = 0;

	for (const struct range *range = ranges; range; range = range->next)
		if (range->kind == GRAPH && range->card == card && !range->freed)
			bytes += range->size;
	return bytes;
}

static CUresult upload(CUgraphExec exec)
{
	int card = exec->handle.ctx->card;
	size_t needed = live_bytes(card);

	for (const struct work *node = exec->first; node; node = node->next) {
		const struct range *range = node->object;

		if (node->run == mark_allocated && range->freed)
			needed += range->size;
	}
	needed = round_up(needed, POOL_CHUNK);
	if (needed > reserved[card]) {
		TRY(card_charge(card, needed - reserved[card]));
		reserved[card] = needed;
	}
	return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned int flags)
{
	ENTER();
	*graph = graph_new();
	return CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
				size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
	ENTER();
	TRY(handle_check(graph));
	TRY(card_check(params->poolProps.location.id));
	*node = (CUgraphNode)graph->end;
	return graph_alloc(graph, params->poolProps.location.id, params->bytesize, &params->dptr);
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
			CUgraphNodeParams *params)
{
	if (params->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC)
		return CUDA_ERROR_NOT_SUPPORTED;
	return cuGraphAddMemAllocNode(node, graph, after, count, (void *)&params->alloc);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
	ENTER_CONTEXT();
	TRY(handle_check(graph));
	*exec = handle_new(sizeof(**exec), ctx);
	(*exec)->first = graph->first;
	(*exec)->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
	return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream s)
{
	ENTER();
	TRY(failure_if_due());
	TRY(stream_use(&s));
	TRY(handle_check(exec));
	TRY(capture_ruin(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	return upload(exec);
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream s)
{
	ENTER();
	TRY(failure_if_due());
	TRY(stream_use(&s));
	TRY(handle_check(exec));
	TRY(capture_ruin(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	for (const struct work *node = exec->first; node; node = node->next)
		if (node->run == mark_allocated)
			REQUIRE(exec->frees_on_launch || ((struct range *)node->object)->freed);
	TRY(upload(exec));
	TRY(stacks_grow(s->handle.ctx));
	for (const struct work *node = exec->first; node; node = node->next)
		if (node->run == mark_allocated || node->run == mark_freed)
			node->run(node);
		else
			stream_submit(s, *node);
	return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
	ENTER();
	return handle_destroy(graph);
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
	ENTER();
	return handle_destroy(exec);
}

/* To the driver, memory is in use by graphs until it is trimmed. */
CUresult cuDeviceGetGraphMemAttribute(CUdevice card, CUgraphMem_attribute attribute, void *value)
{
	ENTER();
	TRY(capture_check_unsafe());
	TRY(card_check(card));
	REQUIRE(attribute == CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT ||
		attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT);
	*(cuuint64_t *)value = reserved[card];
	return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice card)
{
	size_t kept;

	ENTER();
	TRY(card_check(card));
	kept = round_up(live_bytes(card), POOL_CHUNK);
	card_refund(card, reserved[card] - kept);
	reserved[card] = kept;
	return CUDA_SUCCESS;
}
