// SPDX-License-Identifier: MIT
#include "pressure.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/AutogradState.h>
#include <c10/macros/Export.h>

#include <mutex>
#include <utility>
#include <vector>

/* Its header would double the time that the adapter takes to build. */
namespace torch::autograd
{
C10_IMPORT int get_current_graph_task_id();
}

namespace cumoor
{

enum Offloading : unsigned int {
	WEIGHTS = 1,
	ACTIVATIONS = 2,
};

using Relieve = bool (*)(size_t size, void *index);

static struct {
	std::mutex mutex;
	std::vector<std::pair<cumoor_device *, intptr_t>> devices;
	Relieve relieve = nullptr;
	unsigned int features = 0;

	void apply()
	{
		for (auto [dev, index] : devices)
			cumoor_pressure_set(dev, relieve, reinterpret_cast<void *>(index));
	}
} offloading;

void pressure_watch(cumoor_device *dev, int index)
{
	std::lock_guard lock(offloading.mutex);

	offloading.devices.emplace_back(dev, index);
	if (offloading.relieve)
		offloading.apply();
}

/*
 * Gradients are on by default, so it also takes this thread's having recorded an operation. They
 * are off in the forward() of a torch.autograd.Function, but then so is their forward mode.
 */
static bool is_training()
{
	const c10::AutogradState &state = c10::AutogradState::get_tls_state();
	bool recording =
		state.get_grad_mode() || (!state.get_fw_grad_mode() && !state.get_inference_mode());

	return torch::autograd::get_current_graph_task_id() >= 0 ||
	       (recording && at::sequence_number::peek());
}

const char *pressure_advice()
{
	std::lock_guard lock(offloading.mutex);

	if (is_training() && !(offloading.features & ACTIVATIONS))
		return " `cumoor run --offload-activations`, or cumoor.torch.offload_activations(), "
		       "moves what is saved for the backward pass to host memory.";
	if (!is_training() && !(offloading.features & WEIGHTS))
		return " If a model's weights fill the device, cumoor.torch.offload_weights(model) "
		       "streams those that do not fit.";
	return "";
}

} // namespace cumoor

extern "C" C10_EXPORT void cumoor_torch_on_pressure(unsigned int feature, cumoor::Relieve relieve)
{
	std::lock_guard lock(cumoor::offloading.mutex);

	cumoor::offloading.features |= feature;
	cumoor::offloading.relieve = relieve;
	cumoor::offloading.apply();
}
