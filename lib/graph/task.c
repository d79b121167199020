// SPDX-License-Identifier: MIT
#include "graph/task.h"

struct call {
	const struct task *task;
	const struct cumoor_access *accesses;
	cumoor_stream stream;
	bool made;
};

static int make_call(void *data)
{
	struct call *call = data;
	int err;

	call->made = true;
	error_clear();
	err = call->task->fn(call->accesses, call->stream, call->task->data);
	if (likely(!err))
		return 0;
	if (err > 0)
		return fail(-EIO, "its function returned %d", err);
	return error_is_set() ? err : fail_errno(err, "its function failed");
}

int task_call(const struct task *task, const struct cumoor_access *accesses, cumoor_stream s)
{
	const struct cumoor_device *dev = task->dev;
	struct call call = { task, accesses, s, false };
	int err = dev && dev->ops->within ? dev->ops->within(dev->ctx, make_call, &call)
					  : make_call(&call);

	if (unlikely(!call.made))
		device_failed(dev, "within", err);
	return err;
}

void task_watch(const struct cumoor_graph *graph, uint32_t task, enum phase phase,
		const struct stream *stream, int number)
{
	if (graph->profile && phase < PHASES)
		profile_note(graph->profile, task, phase, stream, number);
	if (graph->options[CUMOOR_GRAPH_NVTX])
		nvtx_enter(phase, task_name(graph, task));
}
