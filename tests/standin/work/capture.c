// SPDX-License-Identifier: MIT
/* Capturing streams into graphs, and what ruins a capture. */

#include <unistd.h>

#include "driver.h"

static CUgraph captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

/* Without a capture there is nothing to ruin, and no error. */
CUresult capture_ruin(CUgraph capture, CUresult result)
{
	if (!capture)
		return CUDA_SUCCESS;
	capture->ruined |= capture->origin != NULL;
	return result;
}

static bool forbids_this_thread(CUgraph capture)
{
	if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		return false;
	if (capture->thread == gettid())
		return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
	return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
	       capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe(void)
{
	CUresult result = CUDA_SUCCESS;

	for (CUgraph capture = captures; capture; capture = capture->next)
		if (forbids_this_thread(capture))
			result = capture_ruin(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	return result;
}

CUresult capture_check_context(CUcontext ctx)
{
	CUresult result = CUDA_SUCCESS;

	for (CUstream s = ctx->streams; s; s = s->next)
		if (s->capture)
			result = capture_ruin(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	return result;
}

/* The capture that @s would have to take turns with, if @s is the legacy stream. */
CUgraph capture_blocking_legacy(CUstream s)
{
	CUcontext ctx = s->handle.ctx;

	for (CUstream other = ctx->streams; other && s == ctx->legacy; other = other->next)
		if (other->blocking && other->capture)
			return other->capture;
	return NULL;
}

void capture_stop(CUgraph capture)
{
	CUgraph *link = &captures;

	for (CUstream s = capture->origin->handle.ctx->streams; s; s = s->next)
		if (s->capture == capture)
			s->capture = NULL;
	while (*link != capture)
		link = &(*link)->next;
	*link = capture->next;
	capture->origin = NULL;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUstreamCaptureMode before = thread_mode;

	thread_mode = *mode;
	*mode = before;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream s, CUstreamCaptureMode mode)
{
	static cuuint64_t last_id;
	CUgraph capture;

	ENTER();
	TRY(failure_if_due());
	TRY(stream_get(&s));
	if (s == s->handle.ctx->legacy)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (s->capture)
		return CUDA_ERROR_ILLEGAL_STATE;
	capture = graph_new();
	capture->origin = s;
	capture->mode = mode;
	capture->thread = gettid();
	capture->id = ++last_id;
	capture->next = captures;
	captures = s->capture = capture;
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream s, CUgraph *graph)
{
	CUgraph capture;

	ENTER();
	TRY(stream_get(&s));
	capture = s->capture;
	if (!capture)
		return CUDA_ERROR_ILLEGAL_STATE;
	if (capture->origin != s)
		return capture_ruin(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
	if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != gettid())
		return capture_ruin(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
	capture_stop(capture);
	*graph = capture->ruined ? NULL : capture;
	return capture->ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream s, CUstreamCaptureStatus *status, cuuint64_t *id,
				   CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
	ENTER();
	TRY(stream_get(&s));
	if (capture_blocking_legacy(s))
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	if (!s->capture || s->capture->ruined) {
		*status = s->capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
				     : CU_STREAM_CAPTURE_STATUS_NONE;
		return CUDA_SUCCESS;
	}
	*status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
	if (id)
		*id = s->capture->id;
	if (graph)
		*graph = s->capture;
	if (count)
		*count = 0;
	return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream s, CUstreamCaptureStatus *status)
{
	return cuStreamGetCaptureInfo_v2(s, status, NULL, NULL, NULL, NULL);
}
