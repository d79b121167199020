// SPDX-License-Identifier: MIT
/* The variables that carry a plan into the program: its devices and its part of the limits. */
#include <string.h>

#include "launch/planner.h"
#include "sys/error.h"

/* CUDA's own order, fastest first, cannot be told from outside; so have it count as we did. */
static int export_numbering(struct planner *planner)
{
	const struct gpus *gpus = &planner->division.gpus;
	const char *order = secure_getenv("CUDA_DEVICE_ORDER");

	if (!gpus->by_address || (order && !strcmp(order, "PCI_BUS_ID")))
		return 0;
	if (order && *order && gpus->mixed)
		return fail(
			-ENODEV,
			"the GPUs are of different models, and with CUDA_DEVICE_ORDER=%s only the "
			"driver knows their order: unset it",
			order);
	if (gpus->mixed)
		planner_warn(planner, "the GPUs are of different models, and are now numbered "
				      "by PCI address, as nvidia-smi numbers them");
	lines_add(&planner->environment, "CUDA_DEVICE_ORDER=PCI_BUS_ID");
	return 0;
}

/* The first @count of the visible devices, once the rank's own are moved to the front. */
static void export_list(struct planner *planner, int count)
{
	const struct gpus *gpus = &planner->division.gpus;
	char names[MAX_DEVICES * sizeof(gpus->visible.items->name)], *end = names;
	int first = planner->info.device, own = planner->info.devices;

	*end = '\0';
	for (int i = 0; i < count; i++) {
		int device = i < own ? first + i : i < first + own ? i - own : i;

		end = stpcpy(stpcpy(end, i ? "," : ""), gpus->visible.items[device].name);
	}
	lines_add(&planner->environment, "%s=%s", gpus->variable, names);
}

/* Where CUDA may show only the first MIG slice of a list, each rank needs a list of its own. */
static int visible_mode(struct planner *planner)
{
	const struct division *division = &planner->division;

	if (!division->gpus.first_only || division->repeated)
		return settings.visible;
	if (settings.gpus_per_rank > 1)
		planner_warn(planner,
			     "this driver may show a process only the first of its MIG slices");
	if (settings.visible == VISIBLE_ALL && division->gpus.variable &&
	    division->each < division->gpus.visible.count)
		return VISIBLE_ONLY;
	return settings.visible;
}

static int export_devices(struct planner *planner)
{
	struct cumoor_rank_info *info = &planner->info;
	int visible = planner->division.gpus.visible.count, mode = visible_mode(planner);

	if (mode != VISIBLE_ALL) {
		if (!info->devices)
			return fail(-ENODEV, "there is no GPU to put first");
		if (!planner->division.gpus.variable)
			return fail(-ENODEV, "the GPUs cannot be reordered while CUMOOR_DEVICES "
					     "numbers them: unset it");
		if (mode == VISIBLE_ONLY)
			visible = info->devices;
		export_list(planner, visible);
		info->device = 0;
	}
	if (info->devices)
		lines_add(&planner->environment, "CUMOOR_DEVICE=%d", info->device);
	lines_add(&planner->environment, DIVISION_MARK "=%s",
		  division_mark(&planner->division, info->device, visible).s);
	return 0;
}

int exports_make(struct planner *planner)
{
	int err = export_numbering(planner);

	if (!err)
		err = export_devices(planner);
	if (err)
		return err;
	limits_export(planner);
	preload_export(planner);
	python_export(planner);

	/* These were meant for this launcher's ranks, not for those of one that a rank starts. */
	if (settings.gpus_per_rank)
		lines_add(&planner->environment, "CUMOOR_GPUS_PER_RANK=");
	if (settings.visible != VISIBLE_ALL)
		lines_add(&planner->environment, "CUMOOR_VISIBLE=");
	return ledger_export(planner);
}
