// SPDX-License-Identifier: MIT
/* cumoor budget */

#include <limits.h>
#include <string.h>

#include "common/budgets.h"
#include "common/cgroup.h"
#include "common/command.h"
#include "cumoor_ioctl.h"

/* A cgroup is named as /proc/PID/cgroup and `list` name it, or by its folder. */
static const char *folder_of(const char *cgroup)
{
	static char folder[PATH_MAX];

	if (!strncmp(cgroup, CGROUPS, strlen(CGROUPS)) || *cgroup == '.')
		return cgroup;
	snprintf(folder, sizeof(folder), "%s%s%s", cgroup_mount(), *cgroup == '/' ? "" : "/",
		 cgroup);
	return folder;
}

/* The value of --card, or NULL. */
static const char *card_option(int argc, char **argv)
{
	static const struct option options[] = { { "card", required_argument, NULL, 'c' }, { 0 } };
	const char *card = NULL;

	while (next_option(argc, argv, "", options) == 'c')
		card = optarg;
	return card;
}

static const char *address_of(const char *card)
{
	return strcmp(card, "each") ? card : NULL;
}

static int run_set(int argc, char **argv)
{
	const char *card = card_option(argc, argv);
	uint64_t bytes;
	double share;

	if (optind + 2 != argc || !*argv[optind])
		usage_error("name a cgroup and a size");
	if (!card)
		check(cumoor_budget_set(folder_of(argv[optind]),
					size_argument("SIZE", argv[optind + 1])));
	else if (cumoor_card_budget_parse(argv[optind + 1], &bytes, &share))
		usage_error("SIZE: %s", cumoor_error());
	else
		check(cumoor_card_budget_set(folder_of(argv[optind]), address_of(card), bytes,
					     share, 0));
	return 0;
}

static int run_remove(int argc, char **argv)
{
	const char *card = card_option(argc, argv);

	if (optind + 1 != argc || !*argv[optind])
		usage_error("name a cgroup");
	if (card)
		check(cumoor_card_budget_remove(folder_of(argv[optind]), address_of(card)));
	else
		check(cumoor_budget_remove(folder_of(argv[optind])));
	return 0;
}

static int collect(const char *cgroup, uint64_t limit, uint64_t used, void *list)
{
	return json_array_append_new(list,
				     json_pack("{so sI sI}", "cgroup", json_text(cgroup),
					       "limit_bytes", (json_int_t)smaller(limit, INT64_MAX),
					       "used_bytes", (json_int_t)used));
}

static json_t *card_budgets(void)
{
	json_t *list = budgets_read();

	for (size_t i = json_array_size(list); i--;)
		if (!strcmp(budget_text(json_array_get(list, i), "card"), "pinned"))
			json_array_remove(list, i);
	return list;
}

static void print_pins(const json_t *list)
{
	json_t *budget;
	size_t i;

	printf("%10s %10s  %s\n", "PINNED", "BUDGET", "CGROUP");
	json_array_foreach(list, i, budget) {
		printf("%10s %10s  ", SIZE(budget_number(budget, "used_bytes")),
		       SIZE(budget_number(budget, "limit_bytes")));
		print_safely(stdout, budget_text(budget, "cgroup"));
		putchar('\n');
	}
}

static void print_card(const json_t *budget)
{
	const char *card = budget_text(budget, "card");

	printf("%10s %10s %10s %8lld  %-12s  ", SIZE(budget_number(budget, "used_bytes")),
	       budget_bound(budget).s, SIZE(budget_number(budget, "peak_bytes")),
	       budget_number(budget, "refusals"), strcmp(card, CUMOOR_EACH_CARD) ? card : "each");
	print_safely(stdout, budget_text(budget, "cgroup"));
	putchar('\n');
}

static void print_cards(const json_t *list)
{
	json_t *budget;
	size_t i;

	if (json_array_size(list))
		printf("\n%10s %10s %10s %8s  %-12s  %s\n", "DEVICE", "BUDGET", "PEAK", "REFUSALS",
		       "CARD", "CGROUP");
	json_array_foreach(list, i, budget)
		print_card(budget);
}

/* Those for pins come from a call, since an upgrade starts with listing an older module's. */
static int run_list(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' }, { 0 } };
	bool json = next_option(argc, argv, "", options) == 'j';
	json_t *pins = json_array(), *cards;

	no_more_arguments(argc, argv);
	check(cumoor_budgets_walk(collect, pins));
	cards = card_budgets();
	if (json) {
		print_json(json_pack("{sO sO}", "budgets", pins, "card_budgets", cards));
	} else {
		print_pins(pins);
		print_cards(cards);
	}
	json_decref(cards);
	json_decref(pins);
	return 0;
}

static int run(int argc, char **argv)
{
	static const struct command set = {
		"set", "bound what a cgroup and those below it may pin, or hold on a card",
		"[--card CARD] CGROUP SIZE\n"
		"\n"
		"Set or replace a budget. It needs the kernel module and root. CGROUP is as in\n"
		"/proc/PID/cgroup, or a folder under " CGROUPS ".\n"
		"\n"
		"  --card CARD  bound device memory, not pinned memory: on the card at this PCI\n"
		"               address, or on `each`. SIZE may then be a share, such as 25%.\n"
		"\n"
		"Example: cumoor budget set --card each /system.slice/trainer.service 25%\n",
		run_set
	};
	static const struct command list = { "list", "show each budget and what counts against it",
					     "[--json]\n\nExample: cumoor budget list --json\n",
					     run_list };
	static const struct command remove = {
		"remove", "remove a budget",
		"[--card CARD] CGROUP\n"
		"\n"
		"  --card CARD  the one for device memory, as it was set\n"
		"\n"
		"Example: cumoor budget remove /system.slice/trainer.service\n",
		run_remove
	};
	static const struct command *const commands[] = { &set, &list, &remove, NULL };

	return dispatch("cumoor budget", commands, argc, argv);
}

const struct command budget_command = { "budget", "set, list and remove budgets of memory", "",
					run };
