// SPDX-License-Identifier: MIT
/* cumoor run */

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/command.h"
#include "launch/coverage.h"
#include "launch/keeper.h"

/* As in a shell. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

#define LAYER "CUMOOR_LAYER"
#define RECORD "CUMOOR_RECORD"
#define SUMMARY "CUMOOR_SUMMARY"
#define PRELOAD "LD_PRELOAD"

struct request {
	bool dry_run, json;
	json_t *settings; /* to export, byte for byte: they need not be UTF-8 */
	json_t *warnings; /* likewise, to print */
};

static void export(const char *name, const char *value)
{
	if (*value ? setenv(name, value, 1) : unsetenv(name))
		die("cannot set %s: %s", name, strerror(errno));
}

/* An option is a setting, both for the plan and for the program. */
static void set(struct request *request, const char *option, const char *name, const char *value)
{
	if (!*value)
		usage_error("--%s needs a value", option);
	if (cumoor_configure(name, value))
		usage_error("--%s: %s", option, cumoor_error());
	json_object_set_new(request->settings, name, json_string_nocheck(value));
}

static void parse(struct request *request, int argc, char **argv)
{
	static const char *const settings[] = { "CUMOOR_DEVICE_LIMIT",
						"CUMOOR_PINNED_LIMIT",
						"CUMOOR_GPUS_PER_RANK",
						"CUMOOR_VISIBLE",
						SUMMARY,
						"CUMOOR_PYTHON",
						"CUMOOR_FAST_LOAD",
						LAYER,
						RECORD,
						"CUMOOR_SUSPEND_ON_STOP",
						"CUMOOR_OFFLOAD_ACTIVATIONS" };
	/* A number is the option's place both here and in the settings. */
	static const struct option options[] = {
		{ "device-limit", required_argument, NULL, 0 },
		{ "pinned-limit", required_argument, NULL, 1 },
		{ "gpus-per-rank", required_argument, NULL, 2 },
		{ "visible", required_argument, NULL, 3 },
		{ "summary", optional_argument, NULL, 4 },
		{ "python", required_argument, NULL, 5 },
		{ "fast-load", optional_argument, NULL, 6 },
		{ "layer", required_argument, NULL, 7 },
		{ "record", required_argument, NULL, 8 },
		{ "suspend-on-stop", optional_argument, NULL, 9 },
		{ "offload-activations", optional_argument, NULL, 10 },
		{ "pool", no_argument, NULL, 'p' },
		{ "dry-run", no_argument, NULL, 'n' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	int option;

	while ((option = next_option(argc, argv, "+", options)) != -1) {
		request->dry_run |= option == 'n';
		request->json |= option == 'j';
		if (option == 'p')
			set(request, "pool", LAYER, "pool");
		if (option < (int)ARRAY_SIZE(settings))
			set(request, options[option].name, settings[option], optarg ?: "on");
	}
	if (request->json && !request->dry_run)
		usage_error("--json prints the plan, so it needs --dry-run");
	if (optind == argc && !request->dry_run)
		usage_error("name a command to run");
}

static void add_plan(struct request *request, const struct cumoor_plan *plan)
{
	for (const char *const *warning = plan->warnings; *warning; warning++)
		json_array_append_new(request->warnings, json_string_nocheck(*warning));
	for (const char *const *entry = plan->environment; *entry; entry++) {
		const char *equals = strchr(*entry, '=');
		char name[64];

		snprintf(name, sizeof(name), "%.*s", (int)(equals - *entry), *entry);
		json_object_set_new(request->settings, name, json_string_nocheck(equals + 1));
	}
}

/* As the program will find it. */
static const char *variable(const struct request *request, const char *name)
{
	return json_string_value(json_object_get(request->settings, name)) ?: getenv(name) ?: "";
}

static bool setting_is(const struct request *request, const char *name, const char *value)
{
	return !strcasecmp(variable(request, name), value);
}

/* The library has checked that it is one or the other. */
static bool switch_is_on(const struct request *request, const char *name)
{
	return setting_is(request, name, "on") || setting_is(request, name, "1") ||
	       setting_is(request, name, "yes") || setting_is(request, name, "true");
}

/* Under a budget a plan puts the layer first all the same, but this program cannot load it. */
static void drop_layer(struct request *request)
{
	const char *list = variable(request, PRELOAD), *rest = strchrnul(list, ':');
	const char *layer = strstr(list, "libcumoor-preload.so");

	if (layer && layer < rest)
		json_object_set_new(request->settings, PRELOAD,
				    json_string_nocheck(rest + !!*rest));
}

/* Where the layer would have had nothing to do, it is not missed. */
static void add_coverage(struct request *request, const struct cumoor_plan *plan,
			 const struct coverage *coverage)
{
	char text[PATH_MAX + 256];

	if (!coverage->obstacle || !plan->rank->devices || setting_is(request, LAYER, "off") ||
	    setting_is(request, "CUMOOR_PLATFORM", "host"))
		return;
	snprintf(
		text, sizeof(text),
		"%s%s %s, so memory that it takes straight from CUDA is neither counted nor limited. %s",
		coverage->interpreter ? "the script's interpreter " : "", coverage->file,
		coverage->obstacle, coverage->advice);
	json_array_append_new(request->warnings, json_string_nocheck(text));
}

static json_t *number_or_null(int number, int none)
{
	return number == none ? json_null() : json_integer(number);
}

static json_t *text_or_null(const char *text)
{
	return *text ? json_text(text) : json_null();
}

static void print_as_json(const struct cumoor_plan *plan, const struct request *request)
{
	const struct cumoor_rank_info *rank = plan->rank;
	json_t *warnings = json_array(), *environment = json_object(), *value;
	const char *name;
	size_t i;

	json_object_foreach(request->settings, name, value)
		json_object_set_new(environment, name, json_text(json_string_value(value)));
	json_array_foreach(request->warnings, i, value)
		json_array_append_new(warnings, json_text(json_string_value(value)));
	print_json(json_pack("{so so si so si so so si so so ss sb so so so}", "launcher",
			     text_or_null(rank->launcher), "job", text_or_null(rank->job), "rank",
			     rank->rank, "ranks", number_or_null(rank->ranks, 0), "local_rank",
			     rank->local_rank, "local_ranks", number_or_null(rank->local_ranks, 0),
			     "device", number_or_null(rank->device, -1), "devices", rank->devices,
			     "pci", text_or_null(plan->pci), "node", number_or_null(rank->node, -1),
			     "cpus", plan->cpus, "cpus_kept", plan->cpus_kept, "memory_nodes",
			     text_or_null(plan->nodes), "environment", environment, "warnings",
			     warnings));
}

static void print_place(const char *label, int place, int count)
{
	printf(count ? "%s%d of %d" : "%s%d", label, place, count);
}

static void print_rank(const struct cumoor_rank_info *rank)
{
	printf("launcher  %s", *rank->launcher ? rank->launcher : "none");
	fputs(*rank->job ? ", job " : "", stdout);
	print_safely(stdout, rank->job);
	print_place("\nrank      ", rank->rank, rank->ranks);
	print_place(", local rank ", rank->local_rank, rank->local_ranks);
	if (!rank->devices)
		printf("\ndevice    none");
	else
		printf(rank->devices > 1 ? "\ndevices   %d to %d" : "\ndevice    %d", rank->device,
		       rank->device + rank->devices - 1);
}

static void print_plan(const struct cumoor_plan *plan, const struct request *request)
{
	const char *name;
	json_t *value;
	size_t i;

	print_rank(plan->rank);
	if (*plan->pci)
		printf(plan->rank->devices > 1 ? ", the first at %s" : ", at %s", plan->pci);
	printf("\ncpus      %s%s\n", plan->cpus, plan->cpus_kept ? ", as bound already" : "");
	printf("memory    %s%s\n", *plan->nodes ? "prefer node " : "as it is", plan->nodes);
	json_object_foreach(request->settings, name, value) {
		printf(json_string_length(value) ? "export    %s=" : "unset     %s", name);
		print_safely(stdout, json_string_value(value));
		putchar('\n');
	}
	json_array_foreach(request->warnings, i, value) {
		fputs("warning   ", stdout);
		print_safely(stdout, json_string_value(value));
		putchar('\n');
	}
}

static int start(const struct cumoor_plan *plan, const struct request *request, char **command)
{
	const char *name;
	json_t *value;
	size_t i;
	int cause;

	json_array_foreach(request->warnings, i, value)
		if (*plan->rank->launcher)
			complain("rank %d: %s", plan->rank->rank, json_string_value(value));
		else
			complain("%s", json_string_value(value));
	keeper_start(plan, switch_is_on(request, SUMMARY), variable(request, RECORD), command);
	check(cumoor_plan_bind(plan));
	json_object_foreach(request->settings, name, value)
		export(name, json_string_value(value));
	execvp(command[0], command);
	cause = errno;
	complain("cannot run %s: %s", command[0], strerror(cause));
	return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static int run(int argc, char **argv)
{
	struct request request = { .settings = json_object(), .warnings = json_array() };
	struct coverage coverage = { 0 };
	struct cumoor_plan *plan;
	int status = 0;

	/* Ranks share one stream, where messages written in pieces would be shuffled. */
	setlinebuf(stderr);
	parse(&request, argc, argv);
	if (optind < argc)
		coverage_check(argv[optind], &coverage);
	if (coverage.foreign)
		check(cumoor_configure(LAYER, "off"));
	check(cumoor_plan_create(&plan));
	add_plan(&request, plan);
	if (coverage.foreign)
		drop_layer(&request);
	add_coverage(&request, plan, &coverage);
	if (request.dry_run)
		(request.json ? print_as_json : print_plan)(plan, &request);
	else
		status = start(plan, &request, argv + optind);
	cumoor_plan_destroy(plan);
	json_decref(request.settings);
	json_decref(request.warnings);
	return status;
}

const struct command run_command = {
	"run",
	"start one rank of a job next to its GPU, with its share of the limits",
	"[OPTIONS] [--] COMMAND [ARGUMENT...]\n"
	"\n"
	"Pick this rank's GPU, bind it to cores and memory next to that GPU, export\n"
	"CUMOOR_DEVICE and its share of the limits, and become COMMAND. It works under\n"
	"Slurm, Open MPI, MPICH, PALS, Flux, jsrun and torchrun, or alone. A preloaded\n"
	"layer counts and limits the memory of any CUDA program, and speeds up its large\n"
	"copies. In Python, PyTorch, CuPy and Numba allocate from cumoor's pool, and\n"
	"safetensors, transformers and torch.load read models through cumoor.\n"
	"\n"
	"A limit bounds all of COMMAND's processes together. Where a launcher starts\n"
	"`cumoor run` for each rank, it is divided among those ranks. With --summary or\n"
	"--record, COMMAND runs as a child, which gets the signals and gives the status.\n"
	"\n"
	"  --device-limit SIZE  for each card: 60G, 90%\n"
	"  --pinned-limit SIZE  for each machine\n"
	"  --gpus-per-rank N    give each rank N GPUs\n"
	"  --visible first      make the rank's GPU device 0, for programs that take that\n"
	"  --visible only       also hide the others, which breaks CUDA IPC between ranks\n"
	"  --summary            print peaks, rates and refusals at the end, even after a kill\n"
	"  --record FILE        append the command's record to FILE, as a line of JSON\n"
	"  --pool               have cudaMalloc and cudaMallocHost take from cumoor's pools\n"
	"  --suspend-on-stop    free the card on Ctrl-Z or `scontrol suspend`\n"
	"  --offload-activations\n"
	"                       move what PyTorch saves for its backward pass off a full GPU\n"
	"  --layer off          preload nothing, and take an inherited layer out\n"
	"  --python off         leave Python's frameworks on their own allocators and loaders\n"
	"  --fast-load=off      leave only the loading of models to them\n"
	"  --fast-load          have cumoor load their models even with --python off\n"
	"  --dry-run            print the plan and run nothing; with --json, as JSON\n"
	"\n"
	"Each option overrides a variable, so --summary, --suspend-on-stop and\n"
	"--offload-activations take =off too.\n"
	"\n"
	"Example: mpirun -n 8 --bind-to none cumoor run --pinned-limit 64G -- ./train\n",
	run,
};
