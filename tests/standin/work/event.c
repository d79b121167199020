// SPDX-License-Identifier: MIT
/* Events: points on a stream, or in a capture. */

#include <time.h>

#include "driver.h"

struct CUevent_st {
	struct handle handle;
	bool timed;
	CUstream stream; /* NULL until it is recorded */
	uint64_t point;
	CUgraph capture;
	double ms;
};

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	ENTER_CONTEXT();
	TRY(failure_if_due());
	*event = handle_new(sizeof(**event), ctx);
	(*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
	ENTER();
	return handle_destroy(event);
}

static void run_stamp(const struct work *work)
{
	CUevent event = work->object;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	event->ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* An event takes its turn with the legacy stream, but its own stream does not wait for that. */
static CUstream carrier_of(CUstream s)
{
	CUstream legacy = s->handle.ctx->legacy, carrier;

	if (s->capture || !s->blocking || s == legacy || legacy->done == legacy->queued)
		return s;
	carrier = stream_new(s->handle.ctx, false);
	queue_add_wait(carrier, s, s->queued);
	queue_add_wait(carrier, legacy, legacy->queued);
	return carrier;
}

static CUresult record(CUevent event, CUstream s)
{
	TRY(handle_check(event));
	if (event->handle.ctx != s->handle.ctx)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!s->capture)
		stream_submit(s, (struct work){ .run = event->timed ? run_stamp : NULL,
						.object = event });
	event->capture = s->capture;
	event->stream = s;
	event->point = s->queued;
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream s)
{
	ENTER();
	TRY(failure_if_due());
	TRY(stream_use(&s));
	return record(event, carrier_of(s));
}

CUresult cuCtxRecordEvent(CUcontext ctx, CUevent event)
{
	ENTER();
	TRY(failure_if_due());
	TRY(handle_check(ctx));
	TRY(standin.fault);
	TRY(capture_check_context(ctx));
	for (CUstream s = ctx->streams; s; s = s->next)
		queue_add_wait(ctx->fences, s, s->queued);
	return record(event, ctx->fences);
}

static CUresult prepare_wait(CUevent event)
{
	TRY(handle_check(event));
	TRY(standin.fault);
	TRY(capture_ruin(event->capture, CUDA_ERROR_CAPTURED_EVENT));
	return capture_check_unsafe();
}

static CUresult query(CUevent event)
{
	TRY(prepare_wait(event));
	return event->stream && event->stream->done < event->point ? CUDA_ERROR_NOT_READY
								   : CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	ENTER();
	return query(event);
}

CUresult cuEventSynchronize(CUevent event)
{
	ENTER();
	TRY(prepare_wait(event));
	if (event->stream)
		queue_wait(event->stream, event->point);
	/* An event over a whole context shows the pools nothing. */
	if (!event->stream || event->stream != event->stream->handle.ctx->fences)
		pools_release();
	return standin.fault;
}

CUresult cuEventElapsedTime(float *ms, CUevent from, CUevent to)
{
	ENTER();
	TRY(query(from));
	TRY(query(to));
	if (!from->timed || !to->timed || !from->stream || !to->stream)
		return CUDA_ERROR_INVALID_HANDLE;
	*ms = (float)(to->ms - from->ms);
	return CUDA_SUCCESS;
}

/* To wait for a captured event is to join its capture, which may wait for nothing outside itself.
 */
CUresult cuStreamWaitEvent(CUstream s, CUevent event, unsigned int flags)
{
	ENTER();
	TRY(failure_if_due());
	TRY(stream_use(&s));
	TRY(handle_check(event));
	if (!event->stream)
		return CUDA_SUCCESS;
	if (s->capture != event->capture)
		TRY(capture_ruin(s->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION));
	if (event->capture) {
		REQUIRE(event->capture->origin);
		s->capture = event->capture;
	} else {
		queue_add_wait(s, event->stream, event->point);
	}
	return CUDA_SUCCESS;
}
