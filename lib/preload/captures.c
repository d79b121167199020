// SPDX-License-Identifier: MIT
#include "preload/captures.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

/* A thread that has been waiting for this long is inside the driver, and past harming a capture. */
#define PAUSES 10000
#define PAUSE_US 100
#define PAUSES_IN_MOMENT 100

struct capture {
	CUstream stream;
	pthread_t thread; /* tells per-thread streams apart */
	CUcontext context;
	LIST_ENTRY(capture) link;
};

_Atomic unsigned int captures;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, capture) all;
static pthread_key_t thread_key;
static bool has_thread_key;

/* Each side raises its own count and then reads the other's, so one of them sees the other. */
static _Atomic unsigned int waiters;

struct capture *capture_prepare(CUstream s)
{
	struct capture *capture = malloc(sizeof(*capture));

	if (!capture)
		return NULL;
	*capture = (struct capture){ .stream = s, .thread = pthread_self() };
	if (!stream_is_capturing(s))
		driver.cuStreamGetCtx(s, &capture->context);
	captures++;
	for (int i = 0; waiters && i < PAUSES; i++)
		usleep(PAUSE_US);
	cumoor.captures_report(1);
	return capture;
}

static void capture_free(struct capture *capture)
{
	cumoor.captures_report(-1);
	captures--;
	free(capture);
}

static void capture_add(struct capture *capture)
{
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&all, capture, link);
	pthread_mutex_unlock(&lock);
}

static bool began_on(const struct capture *capture, CUstream s)
{
	return capture->stream == s &&
	       (s != CU_STREAM_PER_THREAD || pthread_equal(capture->thread, pthread_self()));
}

/* One that began on @s or, if that is NULL, in @context. */
static struct capture *capture_take(CUstream s, CUcontext context)
{
	struct capture *capture;

	if (!captures)
		return NULL;
	pthread_mutex_lock(&lock);
	LIST_FOREACH(capture, &all, link)
		if (s ? began_on(capture, s) : capture->context == context)
			break;
	if (capture)
		LIST_REMOVE(capture, link);
	pthread_mutex_unlock(&lock);
	return capture;
}

/* A thread's own stream ends with it, and so does a capture that it left going there. */
static void end_with_thread(void *stream)
{
	struct capture *capture = capture_take(stream, NULL);

	if (capture)
		capture_free(capture);
}

static void make_thread_key(void)
{
	has_thread_key = !pthread_key_create(&thread_key, end_with_thread);
}

CUresult capture_note_begin(struct capture *capture, CUresult result)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (result) {
		capture_free(capture);
		return result;
	}
	if (capture->stream == CU_STREAM_PER_THREAD && !pthread_once(&once, make_thread_key) &&
	    has_thread_key)
		pthread_setspecific(thread_key, CU_STREAM_PER_THREAD);
	capture_add(capture);
	return result;
}

bool stream_is_capturing(CUstream s)
{
	CUstreamCaptureStatus status;

	return captures &&
	       (driver.cuStreamIsCapturing(s, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE);
}

/* Some failures end the capture, and some leave it going. */
CUresult capture_end(CUstream s, CUgraph *graph)
{
	struct capture *capture = capture_take(s, NULL);
	CUresult result = driver.cuStreamEndCapture(s, graph);

	if (capture && result && stream_is_capturing(s))
		capture_add(capture);
	else if (capture)
		capture_free(capture);
	return result;
}

CUresult capture_destroy_stream(CUstream s)
{
	struct capture *capture = s ? capture_take(s, NULL) : NULL;
	CUresult result = driver.cuStreamDestroy_v2(s);

	if (capture && result)
		capture_add(capture);
	else if (capture)
		capture_free(capture);
	return result;
}

void captures_forget(CUcontext context)
{
	struct capture *capture;

	while ((capture = capture_take(NULL, context)))
		capture_free(capture);
}

CUresult wait_unless_capturing(CUcontext context)
{
	CUresult result = PASS;
	CUcontext current = NULL;

	driver.cuCtxGetCurrent(&current);
	waiters++;
	if (!captures && current == context)
		result = driver.cuCtxSynchronize();
	else if (!captures)
		result = IN_CONTEXT(context, driver.cuCtxSynchronize());
	waiters--;
	return result;
}

/* Only the record would ruin a capture. */
static CUresult record_unless_capturing(CUcontext context, CUevent event)
{
	CUresult result;

	waiters++;
	result = captures ? PASS : driver.cuCtxRecordEvent(context, event);
	waiters--;
	return result;
}

static CUresult wait_for_a_moment(CUcontext context)
{
	CUevent event;
	CUresult result = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);

	if (result)
		return result;
	result = record_unless_capturing(context, event) ?: driver.cuEventQuery(event);
	for (int i = 0; result == CUDA_ERROR_NOT_READY && i < PAUSES_IN_MOMENT; i++) {
		usleep(PAUSE_US);
		result = driver.cuEventQuery(event);
	}
	driver.cuEventDestroy_v2(event);
	return result;
}

/* The driver's pools learn nothing from that event, even if it is waited for. */
void wait_if_nearly_idle(CUcontext context)
{
	if (driver.cuCtxRecordEvent && !IN_CONTEXT(context, RELAXED(wait_for_a_moment(context))))
		wait_unless_capturing(context);
}
