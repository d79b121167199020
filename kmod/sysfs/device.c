// SPDX-License-Identifier: GPL-2.0 OR MIT
/* clients/ID/devices/N/. A device is 150 files, so it is shown only when its client asks. */
#include "../client.h"
#include "stats.h"
#include "sysfs.h"

#define TRAFFIC(_name, _way, _unit) \
	CUMOOR_STATS_TRAFFIC(struct cumoor_stats_device, _name, CUMOOR_STATS_##_way, _unit)

static struct attribute *device_files[] = {
	CUMOOR_STATS_TEXT(struct cumoor_stats_device, pci),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, used_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, reserved_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, peak_used_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, peak_reserved_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, limit_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, overflow_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, managed_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, card_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, suspended_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, suspended_host_bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_device, suspended_disk_bytes),
	TRAFFIC("host_to_device", HOST_TO_DEVICE, bytes),
	TRAFFIC("host_to_device", HOST_TO_DEVICE, ns),
	TRAFFIC("device_to_host", DEVICE_TO_HOST, bytes),
	TRAFFIC("device_to_host", DEVICE_TO_HOST, ns),
	TRAFFIC("peer_to_device", PEER_TO_DEVICE, bytes),
	TRAFFIC("peer_to_device", PEER_TO_DEVICE, ns),
	TRAFFIC("file_to_device", FILE_TO_DEVICE, bytes),
	TRAFFIC("file_to_device", FILE_TO_DEVICE, ns),
	TRAFFIC("device_to_file", DEVICE_TO_FILE, bytes),
	TRAFFIC("device_to_file", DEVICE_TO_FILE, ns),
	NULL,
};

static struct attribute *tag_files[] = {
	CUMOOR_STATS_NUMBER(struct cumoor_stats_tag, bytes),
	CUMOOR_STATS_TEXT(struct cumoor_stats_tag, name),
	NULL,
};

static struct attribute *block_files[] = {
	CUMOOR_STATS_NUMBER(struct cumoor_stats_block, bytes),
	CUMOOR_STATS_TEXT(struct cumoor_stats_block, tag),
	CUMOOR_FIELD("age_ms", cumoor_stats_show_age, struct cumoor_stats_block, birth_ns),
	NULL,
};

static struct attribute *place_files[] = {
	CUMOOR_STATS_NUMBER(struct cumoor_stats_place, bytes),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_place, blocks),
	CUMOOR_STATS_NUMBER(struct cumoor_stats_place, block_mask),
	CUMOOR_STATS_TEXT(struct cumoor_stats_place, name),
	NULL,
};

/* An array in a device's statistics, shown as a directory with one numbered entry for a slot. */
struct table {
	const char *name;
	struct attribute **files;
	size_t offset;
	size_t slot_size;
	unsigned int slots;
};

static const struct table tags = {
	.name = "tags",
	.files = tag_files,
	.offset = offsetof(struct cumoor_stats_device, tags),
	.slot_size = sizeof(struct cumoor_stats_tag),
	.slots = CUMOOR_STATS_TAGS,
};

static const struct table blocks = {
	.name = "blocks",
	.files = block_files,
	.offset = offsetof(struct cumoor_stats_device, blocks),
	.slot_size = sizeof(struct cumoor_stats_block),
	.slots = CUMOOR_STATS_BLOCKS,
};

static const struct table places = {
	.name = "places",
	.files = place_files,
	.slot_size = sizeof(struct cumoor_stats_place),
	.slots = CUMOOR_STATS_PLACES,
};

static int add_table(struct list_head *dirs, struct kobject *parent, struct cumoor_subject subject,
		     const struct table *table)
{
	struct kobject *dir = cumoor_dir_add(dirs, parent, NULL, NULL, "%s", table->name);
	int err = PTR_ERR_OR_ZERO(dir);
	unsigned int i;

	subject.item += table->offset;
	for (i = 0; !err && i < table->slots; i++) {
		err = PTR_ERR_OR_ZERO(cumoor_dir_add(dirs, dir, table->files, &subject, "%u", i));
		subject.item += table->slot_size;
	}
	return err;
}

static int add_device(struct list_head *dirs, struct cumoor_client *client, unsigned int index)
{
	struct cumoor_subject subject = { .client = client,
					  .item = &client->stats->devices[index] };
	struct cumoor_subject ranked = { .client = client, .item = client->places->devices[index] };
	struct kobject *dir;
	int err;

	dir = cumoor_dir_add(dirs, client->devices_dir, device_files, &subject, "%u", index);
	if (IS_ERR(dir))
		return PTR_ERR(dir);
	err = add_table(dirs, dir, subject, &tags) ?: add_table(dirs, dir, subject, &blocks);
	return err ?: add_table(dirs, dir, ranked, &places);
}

int cumoor_sysfs_add_device(struct cumoor_client *client, unsigned int index)
{
	LIST_HEAD(dirs);
	int err = 0;

	mutex_lock(&client->dirs_lock);
	if (!test_bit(index, &client->shown_devices))
		err = add_device(&dirs, client, index);
	if (err) {
		cumoor_dirs_remove(&dirs);
	} else {
		list_splice(&dirs, &client->dirs);
		__set_bit(index, &client->shown_devices);
	}
	mutex_unlock(&client->dirs_lock);
	return err;
}
