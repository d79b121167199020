// SPDX-License-Identifier: MIT
/* Contexts, and each thread's stack of them. */

#include "driver.h"

#define MAX_DEPTH 16

/* A primary context keeps its handle for good, and is dead while it is not active. */
static struct CUctx_st primaries[STANDIN_CARDS] = {
	{ .handle.dead = true, .card = 0 },
	{ .handle.dead = true, .card = 1 },
};

static _Thread_local CUcontext stack[MAX_DEPTH]; /* the first stays NULL */
static _Thread_local int depth;

static CUresult context_check(CUcontext ctx)
{
	if (!ctx)
		return CUDA_ERROR_INVALID_CONTEXT;
	return ctx->handle.dead ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}

CUresult context_get(CUcontext *ctx)
{
	*ctx = stack[depth];
	TRY(context_check(*ctx));
	if ((*ctx)->green)
		*ctx = &primaries[(*ctx)->card];
	return standin.fault;
}

static CUresult start(CUcontext ctx)
{
	static unsigned long long last_id;

	TRY(card_charge(ctx->card, STANDIN_CONTEXT_BYTES));
	ctx->handle.dead = false;
	ctx->id = ++last_id;
	ctx->peers = ctx->flags = 0;
	ctx->streams = NULL;
	ctx->legacy = stream_new(ctx, true);
	ctx->fences = stream_new(ctx, false);
	return CUDA_SUCCESS;
}

/* Mapped pages, and what pools and graphs have allocated, belong to no context and stay. */
static void stop(CUcontext ctx)
{
	queues_wait(ctx);
	if (ctx->handle.dead)
		return;
	for (CUstream s = ctx->streams; s; s = s->next)
		if (s->capture)
			capture_stop(s->capture);
	ranges_remove(ctx);
	handles_destroy(ctx);
	card_refund(ctx->card, STANDIN_CONTEXT_BYTES);
	ctx->handle.dead = true;
	standin.fault = CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice card)
{
	ENTER();
	TRY(card_check(card));
	if (primaries[card].handle.dead)
		TRY(start(&primaries[card]));
	primaries[card].retains++;
	*ctx = &primaries[card];
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice card)
{
	ENTER();
	TRY(card_check(card));
	if (!primaries[card].retains)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!--primaries[card].retains)
		stop(&primaries[card]);
	return CUDA_SUCCESS;
}

/* The references stay, but the context starts again only at the next retain. */
CUresult cuDevicePrimaryCtxReset_v2(CUdevice card)
{
	ENTER();
	TRY(card_check(card));
	stop(&primaries[card]);
	return CUDA_SUCCESS;
}

/* The first version, which cudaDeviceReset() calls, drops them all. */
CUresult cuDevicePrimaryCtxReset(CUdevice card)
{
	ENTER();
	TRY(card_check(card));
	stop(&primaries[card]);
	primaries[card].retains = 0;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice card, unsigned int *flags, int *active)
{
	ENTER();
	TRY(card_check(card));
	*flags = 0;
	*active = !primaries[card].handle.dead;
	return CUDA_SUCCESS;
}

static CUresult push(CUcontext ctx)
{
	REQUIRE(ctx && depth + 1 < MAX_DEPTH);
	stack[++depth] = ctx;
	return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *ctx, unsigned int flags, CUdevice card)
{
	ENTER();
	TRY(card_check(card));
	*ctx = handle_new(sizeof(**ctx), NULL);
	(*ctx)->card = card;
	TRY(start(*ctx));
	return push(*ctx);
}

CUresult cuCtxDestroy_v2(CUcontext ctx)
{
	ENTER();
	REQUIRE(ctx);
	TRY(handle_check(ctx));
	if (ctx == &primaries[ctx->card])
		return CUDA_ERROR_INVALID_CONTEXT;
	stop(ctx);
	depth -= stack[depth] == ctx;
	return CUDA_SUCCESS;
}

CUresult cuCtxAttach(CUcontext *attached, unsigned int flags)
{
	ENTER_CONTEXT();
	ctx->retains++;
	*attached = ctx;
	return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext ctx)
{
	ENTER();
	TRY(context_check(ctx == stack[depth] ? ctx : NULL));
	if (ctx->retains) {
		ctx->retains--;
		return CUDA_SUCCESS;
	}
	stop(ctx);
	depth--;
	return CUDA_SUCCESS;
}

/* A green context is another handle for the primary one, and holds a reference to that. */
CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc part, CUdevice card,
			  unsigned int flags)
{
	CUcontext primary, ctx;

	TRY(cuDevicePrimaryCtxRetain(&primary, card));
	ENTER();
	ctx = handle_new(sizeof(*ctx), NULL);
	ctx->card = card;
	ctx->green = true;
	*green = (CUgreenCtx)ctx;
	return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *ctx, CUgreenCtx green)
{
	ENTER();
	TRY(handle_check(green));
	*ctx = (CUcontext)green;
	return CUDA_SUCCESS;
}

static CUresult green_destroy(CUgreenCtx green)
{
	ENTER();
	return handle_destroy(green);
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
	TRY(green_destroy(green));
	return cuDevicePrimaryCtxRelease_v2(((CUcontext)green)->card);
}

CUresult cuCtxPushCurrent_v2(CUcontext ctx)
{
	ENTER();
	return push(ctx);
}

CUresult cuCtxPopCurrent_v2(CUcontext *ctx)
{
	ENTER();
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (ctx)
		*ctx = stack[depth];
	depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
	ENTER();
	depth -= depth > 0;
	return ctx ? push(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *ctx)
{
	ENTER();
	*ctx = stack[depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *card)
{
	ENTER();
	TRY(context_check(stack[depth]));
	*card = stack[depth]->card;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *id)
{
	ENTER();
	ctx = ctx ? ctx : stack[depth];
	TRY(context_check(ctx));
	*id = ctx->id;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned int *flags)
{
	ENTER_CONTEXT();
	*flags = ctx->flags | CU_CTX_MAP_HOST;
	return CUDA_SUCCESS;
}

/* Every context maps host memory, and that is not among the flags that can be set. */
CUresult cuCtxSetFlags(unsigned int flags)
{
	ENTER_CONTEXT();
	REQUIRE(!(flags & CU_CTX_MAP_HOST));
	ctx->flags = flags;
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	ENTER_CONTEXT();
	TRY(capture_check_context(ctx));
	queues_wait(ctx);
	pools_release();
	return standin.fault;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
	ENTER_CONTEXT();
	*least = 0;
	*greatest = -1;
	return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned int flags)
{
	ENTER_CONTEXT();
	TRY(context_check(peer));
	if (peer->card == ctx->card)
		return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
	if (standin.too_many_peers)
		return CUDA_ERROR_TOO_MANY_PEERS;
	if (ctx->peers >> peer->card & 1)
		return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
	ctx->peers |= 1U << peer->card;
	return CUDA_SUCCESS;
}
