// SPDX-License-Identifier: MIT
#include "config.h"

#include <cumoor.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define VALUE_SIZE 64

enum {
	ENABLE,
	BUDGET,
	DEVICE_LIMIT,
	PINNED_LIMIT,
	SUMMARY,
	GPUS_PER_RANK,
	VISIBLE,
	LAYER,
	SUSPEND_ON_STOP,
	KNOBS
};

struct knob {
	char *option, *argument, *usage; /* for srun, sbatch and salloc */
	const char *key;		 /* in plugstack.conf */
	const char *variable;		 /* the library's setting, if it is one */
	bool ranks_only;
};

static const struct knob knobs[KNOBS] = {
	[ENABLE] = { "cumoor", "on|off",
		     "With on, or no value, bind each task next to its GPU and divide the limits. "
		     "With off, leave tasks as Slurm places them, whatever the site's default.",
		     "default", NULL, false },
	[BUDGET] = { "cumoor-pin-budget", "size", "Lower the job's budget of pinned memory.",
		     "pin_budget", NULL, false },
	[DEVICE_LIMIT] = { "cumoor-device-limit", "size",
			   "Device memory for each card, divided among its tasks.", "device_limit",
			   "CUMOOR_DEVICE_LIMIT", false },
	[PINNED_LIMIT] = { "cumoor-pinned-limit", "size",
			   "Pinned memory for each node, divided among its tasks.", "pinned_limit",
			   "CUMOOR_PINNED_LIMIT", false },
	[SUMMARY] = { "cumoor-summary", "on|off", "Print each task's peaks, and the job's record.",
		      "summary", "CUMOOR_SUMMARY", false },
	[GPUS_PER_RANK] = { "cumoor-gpus-per-rank", "n", "Give each task n of the step's GPUs.",
			    "gpus_per_rank", "CUMOOR_GPUS_PER_RANK", true },
	[VISIBLE] = { "cumoor-visible", "all|first|only",
		      "Make the task's GPU device 0, and with `only` hide the others.", "visible",
		      "CUMOOR_VISIBLE", true },
	[LAYER] = { "cumoor-layer", "on|off|pool",
		    "Whether to preload the layer that counts and limits any CUDA program's memory.",
		    "layer", "CUMOOR_LAYER", false },
	[SUSPEND_ON_STOP] = { "cumoor-suspend-on-stop", "on|off",
			      "Free the card's memory while the job is suspended.",
			      "suspend_on_stop", "CUMOOR_SUSPEND_ON_STOP", false },
};

/* Empty where nothing was said. */
static char site[KNOBS][VALUE_SIZE] = { [SUMMARY] = "on" }, user[KNOBS][VALUE_SIZE];

/* These are the site's alone. */
static struct card_budget card_budget = { NO_BUDGET, 1 };
static char record_folder[PATH_MAX / 2];
static bool shards = true;

static const char *fault_in_switch(const char *value)
{
	return strcmp(value, "on") != 0 && strcmp(value, "off") != 0
		       ? "the value is neither on nor off"
		       : NULL;
}

/* What is wrong with @value, or NULL. The library is the judge of its own settings. */
static const char *fault_in(int knob, const char *value)
{
	const char *variable = knobs[knob].variable;
	uint64_t bytes;

	if (!*value || strlen(value) >= VALUE_SIZE)
		return "the value is empty or too long";
	if (knob == ENABLE)
		return fault_in_switch(value);
	if (knob == BUDGET)
		return cumoor_size_parse(value, &bytes) ? cumoor_error() : NULL;
	if (cumoor_configure(variable, value) || cumoor_configure(variable, NULL))
		return cumoor_error();
	return NULL;
}

static const char *store(char values[KNOBS][VALUE_SIZE], int knob, const char *value)
{
	const char *fault = fault_in(knob, value);

	if (!fault)
		snprintf(values[knob], VALUE_SIZE, "%s", value);
	return fault;
}

/* On its way to a node, an option with no value may get an empty one, or "(null)". */
static bool is_bare(const char *value)
{
	return !value || !*value || !strcmp(value, "(null)");
}

/* A bad value stops the submission. On a node it is only left out, since a failure may drain. */
static int take_option(int knob, const char *value, int remote)
{
	const char *fault = store(user, knob, is_bare(value) ? knob == ENABLE ? "on" : "" : value);

	if (fault)
		slurm_error("--%s: %s", knobs[knob].option, fault);
	return fault && !remote ? -1 : 0;
}

static int take_pool(int knob, const char *value, int remote)
{
	return take_option(knob, "pool", remote);
}

static const char *take_record_folder(const char *value)
{
	if (*value != '/' || strlen(value) >= sizeof(record_folder))
		return "the path is not absolute, or is too long";
	snprintf(record_folder, sizeof(record_folder), "%s", value);
	return NULL;
}

/* NULL unless @argument is KEY=VALUE. */
static const char *value_of(const char *argument, const char *key)
{
	size_t length = strlen(key);

	return !strncmp(argument, key, length) && argument[length] == '=' ? argument + length + 1
									  : NULL;
}

static const char *take_argument(const char *argument)
{
	const char *value;

	for (int knob = 0; knob < KNOBS; knob++)
		if ((value = value_of(argument, knobs[knob].key)))
			return store(site, knob, value);
	if ((value = value_of(argument, "device_budget")))
		return cumoor_card_budget_parse(value, &card_budget.bytes, &card_budget.share)
			       ? cumoor_error()
			       : NULL;
	if ((value = value_of(argument, "records")))
		return take_record_folder(value);
	if ((value = value_of(argument, "shards"))) {
		shards = strcmp(value, "off") != 0;
		return fault_in_switch(value);
	}
	return "there is no such setting";
}

void config_start(spank_t spank, int argc, char **argv)
{
	struct spank_option pool = {
		.name = "cumoor-pool",
		.usage = "Have cudaMalloc and cudaMallocHost take from cumoor's pools.",
		.val = LAYER,
		.cb = take_pool,
	};

	for (int i = 0; i < argc; i++) {
		const char *fault = take_argument(argv[i]);

		if (fault)
			slurm_error("cumoor: ignoring %s in plugstack.conf: %s", argv[i], fault);
	}
	for (int knob = 0; knob < KNOBS; knob++) {
		struct spank_option option = {
			.name = knobs[knob].option,
			.arginfo = knobs[knob].argument,
			.usage = knobs[knob].usage,
			.has_arg = knob == ENABLE ? 2 : 1,
			.val = knob,
			.cb = take_option,
		};

		spank_option_register(spank, &option);
	}
	spank_option_register(spank, &pool);
}

bool config_requested(void)
{
	bool implied = false;

	for (int knob = 0; knob < KNOBS; knob++)
		implied |= knobs[knob].variable && *user[knob];
	return *user[ENABLE] ? !strcmp(user[ENABLE], "on") : implied;
}

bool config_declined(void)
{
	return !strcmp(user[ENABLE], "off");
}

bool config_enabled(void)
{
	return config_requested() || (!*user[ENABLE] && !strcmp(site[ENABLE], "on"));
}

static uint64_t budget_of(const char *text)
{
	uint64_t bytes;

	return *text && !cumoor_size_parse(text, &bytes) ? bytes : NO_BUDGET;
}

uint64_t config_budget(void)
{
	uint64_t sites = budget_of(site[BUDGET]), users = budget_of(user[BUDGET]);

	return users < sites ? users : sites;
}

struct card_budget config_card_budget(void)
{
	return card_budget;
}

bool config_shards(void)
{
	return shards;
}

const char *config_record_folder(void)
{
	return *record_folder ? record_folder : NULL;
}

/* In the order of config_export(). */
bool config_summary(spank_t spank)
{
	static const char *const refusals[] = { "off", "0", "no", "false" };
	const char *value = *user[SUMMARY] ? user[SUMMARY] : site[SUMMARY];
	char inherited[VALUE_SIZE];

	if (!*user[SUMMARY] &&
	    !spank_getenv(spank, knobs[SUMMARY].variable, inherited, sizeof(inherited)))
		value = inherited;
	for (size_t i = 0; i < sizeof(refusals) / sizeof(refusals[0]); i++)
		if (!strcasecmp(value, refusals[i]))
			return false;
	return true;
}

static bool export(spank_t spank, const char *name, const char *value, bool overwrite)
{
	spank_err_t err = *value ? spank_setenv(spank, name, value, overwrite) : ESPANK_SUCCESS;

	return err == ESPANK_SUCCESS || err == ESPANK_ENV_EXISTS;
}

/* An option beats the user's environment, and that beats the site's default. */
bool config_export(spank_t spank, bool script)
{
	char budget[VALUE_SIZE] = "";
	bool done = true;

	for (int knob = 0; knob < KNOBS; knob++) {
		const char *variable = knobs[knob].variable;

		/* The variable may be the user's own, and stays for the script's steps. */
		if (script && knobs[knob].ranks_only)
			done &= !cumoor_configure(variable, "");
		else if (variable)
			done &= export(spank, variable, user[knob], true) &&
				export(spank, variable, site[knob], false);
	}
	/* With no other limit, one task must not be free to take the whole budget from the rest. */
	if (config_budget() != NO_BUDGET)
		snprintf(budget, sizeof(budget), "%" PRIu64, config_budget());
	return export(spank, knobs[PINNED_LIMIT].variable, budget, false) && done;
}

void config_withdraw(spank_t spank)
{
	for (int knob = 0; knob < KNOBS; knob++)
		if (knobs[knob].ranks_only)
			spank_unsetenv(spank, knobs[knob].variable);
}
