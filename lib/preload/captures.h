/* SPDX-License-Identifier: MIT */
/* The captures that are under way, which a wait for a whole context would ruin. */
#ifndef CUMOOR_PRELOAD_CAPTURES_H
#define CUMOOR_PRELOAD_CAPTURES_H

#include "preload/layer.h"

extern _Atomic unsigned int captures;

struct capture *capture_prepare(CUstream s);
CUresult capture_note_begin(struct capture *capture, CUresult result);

/* Make the driver's @call, which begins a capture on @s. */
#define BEGIN_CAPTURE(s, call)                                                            \
	({                                                                                \
		struct capture *capture_ = capture_prepare(s);                            \
                                                                                          \
		capture_ ? capture_note_begin(capture_, call) : CUDA_ERROR_OUT_OF_MEMORY; \
	})

CUresult capture_end(CUstream s, CUgraph *graph);
CUresult capture_destroy_stream(CUstream s);

/* @context has been destroyed. */
void captures_forget(CUcontext context);

/* Also where that capture is ruined, or the stream cannot be used because of another's. */
bool stream_is_capturing(CUstream s);

/* Wait for all the work in @context. PASS, with no wait, if a capture is under way. */
CUresult wait_unless_capturing(CUcontext context);

/* The same if that takes only a moment, so that the driver sees what has been freed. */
void wait_if_nearly_idle(CUcontext context);

#endif
