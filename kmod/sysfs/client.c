// SPDX-License-Identifier: GPL-2.0 OR MIT
/* clients/ID/, and its pins/. */
#include <linux/cred.h>
#include <linux/moduleparam.h>
#include <linux/nodemask.h>
#include <linux/pid.h>

#include "../client.h"
#include "../pin.h"
#include "stats.h"
#include "sysfs.h"

static unsigned int monitor_gid;
module_param(monitor_gid, uint, 0644);
MODULE_PARM_DESC(monitor_gid, "Group that may read all clients and budgets (default 0: none)");

static ssize_t client_show_pid(const struct cumoor_subject *subject, const struct cumoor_file *file,
			       char *buf)
{
	return sysfs_emit(buf, "%d\n", pid_vnr(subject->client->pid));
}

static ssize_t client_show_uid(const struct cumoor_subject *subject, const struct cumoor_file *file,
			       char *buf)
{
	kuid_t uid = subject->client->account.uid;

	return sysfs_emit(buf, "%u\n", from_kuid_munged(current_user_ns(), uid));
}

static ssize_t client_show_command(const struct cumoor_subject *subject,
				   const struct cumoor_file *file, char *buf)
{
	strscpy(buf, subject->client->command, sizeof(subject->client->command));
	return cumoor_finish_text(buf);
}

static ssize_t client_show_cgroup(const struct cumoor_subject *subject,
				  const struct cumoor_file *file, char *buf)
{
	cumoor_account_cgroup_path(&subject->client->account, buf, PAGE_SIZE);
	return cumoor_finish_text(buf);
}

static ssize_t client_show_held(const struct cumoor_subject *subject,
				const struct cumoor_file *file, char *buf)
{
	struct cumoor_holding held = cumoor_account_held(&subject->client->account);

	return sysfs_emit(buf, "%llu\n", *(u64 *)((void *)&held + file->offset));
}

#define TRAFFIC(_name, _way, _unit) \
	CUMOOR_STATS_TRAFFIC(struct cumoor_stats_area, _name, CUMOOR_STATS_##_way, _unit)

static struct attribute *client_files[] = {
	CUMOOR_FILE("pid", client_show_pid),
	CUMOOR_FILE("uid", client_show_uid),
	CUMOOR_FILE("command", client_show_command),
	CUMOOR_FILE("cgroup", client_show_cgroup),
	CUMOOR_FIELD("pin_count", client_show_held, struct cumoor_holding, pins),
	CUMOOR_FIELD("pinned_bytes", client_show_held, struct cumoor_holding, pinned_bytes),
	CUMOOR_FIELD("charged_bytes", client_show_held, struct cumoor_holding, charged_bytes),
	CUMOOR_STATS_TEXT(struct cumoor_stats_area, job),
	CUMOOR_STATS_TEXT(struct cumoor_stats_area, rank),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_area, pool_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_area, unaccounted_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_area, state),
	TRAFFIC("file_to_host", FILE_TO_HOST, bytes),
	TRAFFIC("file_to_host", FILE_TO_HOST, ns),
	TRAFFIC("host_to_file", HOST_TO_FILE, bytes),
	TRAFFIC("host_to_file", HOST_TO_FILE, ns),
	NULL,
};

/* Group 0 gets nothing: containers commonly run their ordinary users in it. */
struct cumoor_access cumoor_sysfs_access(kuid_t owner)
{
	kgid_t monitors = make_kgid(&init_user_ns, READ_ONCE(monitor_gid));
	struct cumoor_access access = { owner, GLOBAL_ROOT_GID, 0500 };

	if (gid_valid(monitors) && !gid_eq(monitors, GLOBAL_ROOT_GID)) {
		access.gid = monitors;
		access.mode = 0550;
	}
	return access;
}

int cumoor_sysfs_add_client(struct cumoor_client *client)
{
	struct cumoor_subject subject = {
		.client = client,
		.item = client->stats,
		.access = cumoor_sysfs_access(client->account.uid),
	};
	struct list_head *dirs = &client->dirs;
	struct kobject *dir;

	dir = cumoor_dir_add(dirs, cumoor_clients_dir, client_files, &subject, "%llu", client->id);
	if (IS_ERR(dir))
		return PTR_ERR(dir);
	client->pins_dir = cumoor_dir_add(dirs, dir, NULL, NULL, "pins");
	if (IS_ERR(client->pins_dir))
		return PTR_ERR(client->pins_dir);
	client->cards_dir = cumoor_dir_add(dirs, dir, NULL, NULL, "cards");
	if (IS_ERR(client->cards_dir))
		return PTR_ERR(client->cards_dir);
	client->devices_dir = cumoor_dir_add(dirs, dir, NULL, NULL, "devices");
	return PTR_ERR_OR_ZERO(client->devices_dir);
}

static ssize_t pin_show_bytes(const struct cumoor_subject *subject, const struct cumoor_file *file,
			      char *buf)
{
	const struct cumoor_pin *pin = subject->item;

	return sysfs_emit(buf, "%llu\n", pin->bytes);
}

static ssize_t pin_show_label(const struct cumoor_subject *subject, const struct cumoor_file *file,
			      char *buf)
{
	const struct cumoor_pin *pin = subject->item;

	strscpy(buf, pin->label, sizeof(pin->label));
	return cumoor_finish_text(buf);
}

static ssize_t pin_show_nodes(const struct cumoor_subject *subject, const struct cumoor_file *file,
			      char *buf)
{
	const struct cumoor_pin *pin = subject->item;
	nodemask_t nodes = NODE_MASK_NONE;
	int node;

	for_each_node(node)
		if (pin->node_bytes[node])
			node_set(node, nodes);
	return sysfs_emit(buf, "%*pbl\n", nodemask_pr_args(&nodes));
}

static ssize_t pin_show_stale(const struct cumoor_subject *subject, const struct cumoor_file *file,
			      char *buf)
{
	const struct cumoor_pin *pin = subject->item;

	return sysfs_emit(buf, "%d\n",
			  READ_ONCE(pin->client->states[pin->id]) == CUMOOR_STATE_STALE);
}

static struct attribute *pin_files[] = {
	CUMOOR_FILE("bytes", pin_show_bytes),
	CUMOOR_FILE("label", pin_show_label),
	CUMOOR_FILE("nodes", pin_show_nodes),
	CUMOOR_FILE("stale", pin_show_stale),
	NULL,
};

int cumoor_sysfs_add_pin(struct cumoor_pin *pin)
{
	struct cumoor_subject subject = { .item = pin };
	struct kobject *dir;

	dir = cumoor_dir_add(&pin->dirs, pin->client->pins_dir, pin_files, &subject, "%u", pin->id);
	return PTR_ERR_OR_ZERO(dir);
}
