// SPDX-License-Identifier: MIT
#include "preload/gate/drain.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "preload/cards.h"
#include "preload/records.h"

/* An event after all the work in one context, and in the green contexts of a primary one. */
struct mark {
	CUcontext context;
	CUevent event;
	struct mark *next;
};

static struct mark *marks;
static bool marked;

static CUresult mark_context(CUcontext context)
{
	struct mark *mark = malloc(sizeof(*mark));
	CUresult result;

	if (!mark)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*mark = (struct mark){ .context = context, .next = marks };
	result = IN_CONTEXT(context, driver.cuEventCreate(&mark->event, CU_EVENT_DISABLE_TIMING));
	if (result) {
		free(mark);
		return result;
	}
	marks = mark;
	return IN_CONTEXT(context, driver.cuCtxRecordEvent(context, mark->event));
}

/* Only calls that the gate holds back change the table, so its lock is not needed. */
static CUresult mark_all(void)
{
	CUresult result = CUDA_SUCCESS;
	const struct record *record;
	CUdevice card;

	for (int i = 0; !result && i < MAX_CARDS && !driver.cuDeviceGet(&card, i); i++)
		if (card_primary(card))
			result = mark_context(card_primary(card));
	LIST_FOREACH(record, &own_contexts.all, link)
		if (!result)
			result = mark_context(record->context);
	return result;
}

static void drop_mark(void)
{
	struct mark *mark = marks;

	marks = mark->next;
	IN_CONTEXT(mark->context, driver.cuEventDestroy_v2(mark->event));
	free(mark);
}

void drain_forget(void)
{
	while (marks)
		drop_mark();
	marked = false;
}

int drain_poll(const char **why)
{
	static char failure[96];
	CUresult result;

	if (!driver.cuCtxRecordEvent) {
		*why = "the NVIDIA driver is older than CUDA 12.5: upgrade it";
		return -ENOTSUP;
	}
	result = marked ? CUDA_SUCCESS : mark_all();
	marked = true;
	while (!result && marks &&
	       !(result = IN_CONTEXT(marks->context, RELAXED(driver.cuEventQuery(marks->event)))))
		drop_mark();
	if (!result)
		return 0;
	if (result == CUDA_ERROR_NOT_READY) {
		*why = "its queued work has not finished: a kernel may run for good, or wait for a "
		       "peer that has stopped, as in a collective";
		return -ETIMEDOUT;
	}
	drain_forget();
	snprintf(failure, sizeof(failure), "its work on the card has failed, with CUDA error %d",
		 result);
	*why = failure;
	return -EIO;
}
