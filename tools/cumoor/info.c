// SPDX-License-Identifier: MIT
/* cumoor info */

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "common/budgets.h"
#include "common/command.h"
#include "monitor/processes.h"

/* Below this many, copying out of the page cache cannot fill a PCIe 5 link. */
#define ENOUGH_CPUS 8

static __attribute__((format(printf, 2, 3))) void advise(json_t *advice, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	json_array_append_new(advice, json_vsprintf(format, args));
	va_end(args);
}

static struct cumoor_node_info node_info(int node)
{
	struct cumoor_node_info info = { .struct_size = sizeof(info) };

	check(cumoor_node_info(node, &info));
	return info;
}

/* Under the limits and budgets of whoever runs this. */
static struct cumoor_allowance allowance_on(const struct cumoor_device_info *info)
{
	struct cumoor_allowance allowance = { .struct_size = sizeof(allowance) };

	check(cumoor_allowance_get(info->ordinal, info->memory_bytes, &allowance));
	return allowance;
}

/* Of the module that is loaded, which need not be the one that is installed. */
static const char *module_version(void)
{
	static char version[32];

	if (!read_first_line(version, sizeof(version), "/sys/module/cumoor/version"))
		return "unknown";
	return version;
}

static void advise_on_device(json_t *advice, const struct cumoor_system_info *system, int index)
{
	struct cumoor_device_info info = device_info(index);

	if (!info.granularity)
		advise(advice,
		       "Device %d has no virtual memory management, so its pool cannot move "
		       "pages and may fragment.",
		       index);
	if (info.node < 0 && system->nodes > 1 && *info.pci)
		advise(advice,
		       "Device %d's NUMA node is unknown, so staging memory may be far from it.",
		       index);
	if (info.node >= 0 && !node_info(info.node).cpus)
		advise(advice,
		       "This process has no CPU on node %d, where device %d is, so transfers "
		       "cross sockets. Bind it to that node.",
		       info.node, index);
}

static json_t *advice_for(const struct cumoor_system_info *system)
{
	json_t *advice = json_array();

	if (!strcmp(system->platform, "host"))
		advise(advice,
		       "The host platform's devices are ordinary memory: good for trying and "
		       "testing, and no guide to speed.");
	if (system->uring_error)
		advise(advice,
		       "io_uring is refused (%s), so uncached files are read with a shorter "
		       "queue. In a container, allow it in the seccomp profile.",
		       strerror(-system->uring_error));
	if (system->cpus < ENOUGH_CPUS)
		advise(advice,
		       "Only %d CPU(s) are allowed. Cached files load at about 6 GB/s for each, "
		       "so give the job %d or more.",
		       system->cpus, ENOUGH_CPUS);
	if (!system->huge_pages)
		advise(advice,
		       "Transparent huge pages are off, so pinning is slow. Write madvise to "
		       "/sys/kernel/mm/transparent_hugepage/enabled.");
	if (!system->pinning)
		advise(advice,
		       "CUMOOR_PINNING is off, so transfers run at the speed of pageable memory.");
	if (system->memlock_bytes < MIB)
		advise(advice,
		       "The memlock limit is %s, which some kernels apply to io_uring. Raise it "
		       "with ulimit -l.",
		       SIZE(system->memlock_bytes));
	if (system->module && strcmp(module_version(), cumoor_version()) != 0)
		advise(advice,
		       "The loaded kernel module's version is %s, and the library's is %s. To "
		       "load the installed one, wait until no job runs and `cumoor budget list` "
		       "is empty, and then run `modprobe -r cumoor && modprobe cumoor`.",
		       module_version(), cumoor_version());
	for (int i = 0; i < system->devices; i++)
		advise_on_device(advice, system, i);
	return advice;
}

static json_t *describe(const struct cumoor_system_info *system)
{
	json_t *devices = json_array(), *nodes = json_array();

	for (int i = 0; i < system->devices; i++) {
		struct cumoor_device_info info = device_info(i);
		uint64_t limit = allowance_on(&info).limit_bytes;

		json_array_append_new(
			devices,
			json_pack("{si si so so si sI so sb}", "index", i, "ordinal", info.ordinal,
				  "name", json_text(info.name), "pci", json_text(info.pci), "node",
				  info.node, "memory_bytes", (json_int_t)info.memory_bytes,
				  "limit_bytes",
				  limit > INT64_MAX ? json_null() : json_integer((json_int_t)limit),
				  "virtual_memory", info.granularity != 0));
	}
	for (int i = 0; i < system->nodes; i++) {
		struct cumoor_node_info info = node_info(i);

		json_array_append_new(nodes,
				      json_pack("{si si sI sb}", "node", i, "cpus", info.cpus,
						"memory_bytes", (json_int_t)info.memory_bytes,
						"usable", info.usable));
	}
	return json_pack("{ss ss so so sb ss? ss si sI sb so so sI so}", "version",
			 cumoor_version(), "platform", system->platform, "devices", devices,
			 "nodes", nodes, "module", system->module, "module_version",
			 system->module ? module_version() : NULL, "io", system->io, "cpus",
			 system->cpus, "memory_bytes", (json_int_t)system->memory_bytes,
			 "huge_pages", system->huge_pages, "memlock_bytes",
			 system->memlock_bytes == UINT64_MAX
				 ? json_null()
				 : json_integer((json_int_t)system->memlock_bytes),
			 "budgets", budgets_read(), "refusals", (json_int_t)machine_read().refusals,
			 "advice", advice_for(system));
}

static void print_places(const struct cumoor_system_info *system)
{
	for (int i = 0; i < system->devices; i++) {
		struct cumoor_device_info info = device_info(i);
		struct cumoor_allowance allowance = allowance_on(&info);

		printf("device %-4d %s, %s%s%s", i, info.name, SIZE(info.memory_bytes),
		       *info.pci ? ", at " : "", info.pci);
		if (info.node >= 0)
			printf(", on node %d", info.node);
		if (allowance.limit_bytes != UINT64_MAX)
			printf("; this job may hold %s, of which %s is left",
			       SIZE(allowance.limit_bytes), SIZE(allowance.room_bytes));
		putchar('\n');
	}
	for (int i = 0; i < system->nodes; i++) {
		struct cumoor_node_info info = node_info(i);

		printf("node %-6d %d CPU(s) for this process, %s%s\n", i, info.cpus,
		       SIZE(info.memory_bytes), info.usable ? "" : ", not usable");
	}
}

static void print_budgets(void)
{
	json_t *budgets = budgets_read(), *budget;
	size_t i;

	printf("refusals    %" PRIu64 " by all budgets\n", machine_read().refusals);
	json_array_foreach(budgets, i, budget) {
		const char *card = budget_text(budget, "card");

		fputs("budget      ", stdout);
		print_safely(stdout, budget_text(budget, "cgroup"));
		fputs(strcmp(card, "pinned") ? ", on card " : ", ", stdout);
		print_safely(stdout, card);
		printf(": %s used of %s, %lld refusal(s)\n",
		       SIZE(budget_number(budget, "used_bytes")), budget_bound(budget).s,
		       budget_number(budget, "refusals"));
	}
	json_decref(budgets);
}

static void print_text(const struct cumoor_system_info *system)
{
	json_t *advice = advice_for(system), *item;
	size_t i;

	printf("cumoor      %s\nplatform    %s\n", cumoor_version(), system->platform);
	print_places(system);
	printf("allowed     %d CPU(s), %s\n", system->cpus, SIZE(system->memory_bytes));
	printf("io          %s (io_uring is %s)\n", system->io,
	       system->uring_error ? "refused" : "available");
	printf("huge pages  %s\n", system->huge_pages ? "yes" : "no");
	printf("memlock     %s\n",
	       system->memlock_bytes == UINT64_MAX ? "unlimited" : SIZE(system->memlock_bytes));
	if (system->module) {
		printf("module      loaded, version %s\n", module_version());
		print_budgets();
	} else {
		puts("module      not loaded");
	}
	json_array_foreach(advice, i, item)
		printf("%s- %s\n", i ? "" : "\nAdvice\n", json_string_value(item));
	json_decref(advice);
}

static int run(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' }, { 0 } };
	struct cumoor_system_info system;
	bool json = false;

	while (next_option(argc, argv, "", options) != -1)
		json = true;
	no_more_arguments(argc, argv);
	system = system_info();
	if (json)
		print_json(describe(&system));
	else
		print_text(&system);
	return 0;
}

const struct command info_command = {
	"info",
	"show devices, NUMA nodes, I/O and budgets, with advice",
	"[--json]\n"
	"\n"
	"Show what cumoor finds on this machine, and what will be slow there.\n"
	"\n"
	"Example: cumoor info --json\n",
	run,
};
