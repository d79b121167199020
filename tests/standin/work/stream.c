// SPDX-License-Identifier: MIT
/* Streams, and the order between the legacy stream and those that block. */

#include <unistd.h>

#include "driver.h"

CUstream stream_new(CUcontext ctx, bool blocking)
{
	static unsigned long long last_id;
	CUstream s = handle_new(sizeof(*s), ctx);

	s->id = ++last_id;
	s->blocking = blocking;
	s->next = ctx->streams;
	ctx->streams = s;
	return s;
}

static CUstream own_stream(CUcontext ctx)
{
	pid_t thread = gettid();
	CUstream s = ctx->streams;

	while (s && s->thread != thread)
		s = s->next;
	if (!s) {
		s = stream_new(ctx, true);
		s->thread = thread;
	}
	return s;
}

static bool is_default(CUstream s)
{
	return !s || s == CU_STREAM_LEGACY || s == CU_STREAM_PER_THREAD;
}

CUresult stream_get(CUstream *s)
{
	CUcontext ctx;

	if (!is_default(*s)) {
		TRY(handle_check(*s));
		return standin.fault;
	}
	TRY(context_get(&ctx));
	*s = *s == CU_STREAM_PER_THREAD ? own_stream(ctx) : ctx->legacy;
	return CUDA_SUCCESS;
}

CUresult stream_use(CUstream *s)
{
	TRY(stream_get(s));
	TRY(capture_ruin(capture_blocking_legacy(*s), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
	if ((*s)->capture && (*s)->capture->ruined)
		return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	return CUDA_SUCCESS;
}

static void take_turn(CUstream s)
{
	CUcontext ctx = s->handle.ctx;

	for (CUstream other = ctx->streams; other && s->blocking; other = other->next)
		if (other->blocking && (s == ctx->legacy || other == ctx->legacy))
			queue_add_wait(s, other, other->queued);
}

void stream_submit(CUstream s, struct work work)
{
	if (s->capture) {
		graph_add(s->capture, work);
		return;
	}
	take_turn(s);
	if (work.run)
		queue_add(s, work);
}

CUresult cuStreamCreate(CUstream *s, unsigned int flags)
{
	ENTER_CONTEXT();
	TRY(failure_if_due());
	*s = stream_new(ctx, !(flags & CU_STREAM_NON_BLOCKING));
	return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *s, unsigned int flags, int priority)
{
	return cuStreamCreate(s, flags);
}

/* Its queued work still runs. */
CUresult cuStreamDestroy_v2(CUstream s)
{
	ENTER();
	TRY(handle_destroy(is_default(s) ? NULL : s));
	if (s->capture && s->capture->origin == s)
		capture_stop(s->capture);
	return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream s, unsigned long long *id)
{
	ENTER();
	TRY(stream_get(&s));
	*id = s->id;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream s, CUcontext *ctx)
{
	ENTER();
	TRY(stream_get(&s));
	*ctx = s->handle.ctx;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream s, unsigned int *flags)
{
	ENTER();
	TRY(stream_get(&s));
	*flags = s->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
	return CUDA_SUCCESS;
}

static CUresult prepare_wait(CUstream *s)
{
	TRY(stream_use(s));
	TRY(capture_ruin((*s)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	TRY(capture_check_unsafe());
	if (*s == (*s)->handle.ctx->legacy)
		take_turn(*s);
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream s)
{
	ENTER();
	TRY(prepare_wait(&s));
	return s->done < s->queued ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream s)
{
	ENTER();
	TRY(prepare_wait(&s));
	queue_wait(s, s->queued);
	pools_release();
	return standin.fault;
}

static void run_function(const struct work *work)
{
	pthread_mutex_unlock(&lock);
	work->function(work->object);
	pthread_mutex_lock(&lock);
}

CUresult cuLaunchHostFunc(CUstream s, CUhostFn function, void *data)
{
	ENTER();
	TRY(failure_if_due());
	TRY(stream_use(&s));
	stream_submit(s,
		      (struct work){ .run = run_function, .function = function, .object = data });
	return CUDA_SUCCESS;
}
