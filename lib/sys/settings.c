// SPDX-License-Identifier: MIT
#include "sys/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "cumoor.h"
#include "sys/error.h"
#include "sys/lock.h"
#include "sys/size.h"

struct setting {
	const char *name;
	int (*parse)(const struct setting *setting, const char *text, void *field);
	size_t offset, size;
	const char *fallback;
	const char *choices[4];
	uint64_t min, max;
	bool counting; /* counting other allocators' memory depends on it */
};

struct settings settings;

static int parse_text(const struct setting *setting, const char *text, void *field)
{
	*(const char **)field = text;
	return 0;
}

static int parse_limit(const struct setting *setting, const char *text, void *field)
{
	uint64_t bytes;
	int err = size_parse_limit(text, 0, &bytes);

	return err ? err : parse_text(setting, text, field);
}

static int parse_size(const struct setting *setting, const char *text, void *field)
{
	uint64_t *bytes = field;
	int err = cumoor_size_parse(text, bytes);

	if (!err && (*bytes < setting->min || *bytes > setting->max))
		return fail(-EINVAL, "\"%s\" is not between %s and %s", text, SIZE(setting->min),
			    SIZE(setting->max));
	return err;
}

/* Digits between blanks. Returns what follows, or NULL. */
static const char *scan_number(const char *text, uint64_t *number)
{
	char *end;

	text += strspn(text, " ");
	if (*text < '0' || *text > '9')
		return NULL;
	errno = 0;
	*number = strtoull(text, &end, 10);
	return errno ? NULL : end + strspn(end, " ");
}

static int parse_number(const struct setting *setting, const char *text, void *field)
{
	uint64_t *number = field;
	const char *rest = scan_number(text, number);

	if (!rest || *rest || *number < setting->min || *number > setting->max)
		return fail(-EINVAL, "\"%s\" is not a number from %" PRIu64 " to %" PRIu64, text,
			    setting->min, setting->max);
	return 0;
}

static int parse_choice(const struct setting *setting, const char *text, void *field)
{
	char all[64] = "";

	for (int i = 0; setting->choices[i]; i++) {
		if (!strcasecmp(text, setting->choices[i])) {
			*(int *)field = i;
			return 0;
		}
		snprintf(all + strlen(all), sizeof(all) - strlen(all), "%s%s", i ? ", " : "",
			 setting->choices[i]);
	}
	return fail(-EINVAL, "\"%s\" is not one of %s", text, all);
}

static int parse_switch(const struct setting *setting, const char *text, void *field)
{
	static const char *const words[] = { "off", "on", "0", "1", "no", "yes", "false", "true" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (!strcasecmp(text, words[i])) {
			*(bool *)field = i % 2;
			return 0;
		}
	}
	return fail(-EINVAL, "\"%s\" is neither on nor off", text);
}

static int parse_places(const struct setting *setting, const char *text, void *field)
{
	bool on = true, all = !strcasecmp(text, "all");

	if (!all && parse_switch(setting, text, &on))
		return fail(-EINVAL, "\"%s\" is not one of on, off, all", text);
	*(uint64_t *)field = all ? 0 : on ? MIB : UINT64_MAX;
	return 0;
}

static int parse_devices(const struct setting *setting, const char *text, void *field)
{
	struct device_list *list = field;
	const char *p = text;
	uint64_t ordinal;

	for (list->count = 0; list->count < MAX_DEVICES; p++) {
		p = scan_number(p, &ordinal);
		if (!p || ordinal > INT32_MAX || (*p && *p != ','))
			break;
		list->ordinals[list->count++] = (int)ordinal;
		if (!*p)
			return 0;
	}
	return fail(-EINVAL, "\"%s\" is not a list of up to %d device numbers such as 0,1", text,
		    MAX_DEVICES);
}

#define SETTING(NAME, kind, field)                                                                 \
	.name = "CUMOOR_" NAME, .parse = parse_##kind, .offset = offsetof(struct settings, field), \
	.size = sizeof(settings.field)

static const struct setting table[] = {
	{ SETTING("PLATFORM", text, platform), .counting = true },
	{ SETTING("DEVICES", devices, devices), .counting = true },
	{ SETTING("DEVICE_LIMIT", limit, device_limit) },
	{ SETTING("DEVICE_LIMIT_ORIGIN", text, device_limit_origin) },
	{ SETTING("POOL", choice, pool), .choices = { "auto", "paged", "plain" } },
	{ SETTING("OVERFLOW", size, overflow), .max = GIB << 20 },
	{ SETTING("KEEP_IDLE", switch, keep_idle) },
	{ SETTING("SUSPEND_ON_STOP", switch, suspend_on_stop) },
	{ SETTING("PINNED_LIMIT", limit, pinned_limit) },
	{ SETTING("PINNED_LIMIT_ORIGIN", text, pinned_limit_origin) },
	{ SETTING("PINNING", switch, pinning), "on" },
	{ SETTING("REGISTER_CACHE", size, register_cache), .max = GIB << 20 },
	{ SETTING("IO", choice, io), .choices = { "auto", "uring", "threads" } },
	{ SETTING("DIRECT", choice, direct), .choices = { "auto", "always", "never" } },
	{ SETTING("IO_THREADS", number, io_threads), .min = 1, .max = 64 },
	{ SETTING("IO_SLOT", size, io_slot), .min = 256 * KIB, .max = 64 * MIB },
	{ SETTING("IO_MAP", switch, io_map), "on" },
	{ SETTING("CHECKSUMS", switch, checksums), "on" },
	{ SETTING("SPILL_DIR", text, spill_dir) },
	{ SETTING("PEER", choice, peer), .choices = { "copy", "share", "off" } },
	{ SETTING("GRAPH_STREAMS", number, graph_streams), "8", .min = 1,
	  .max = MAX_GRAPH_STREAMS },
	{ SETTING("GRAPH_SKIP_BUSY", switch, graph_skip_busy), "on" },
	{ SETTING("GRAPH_DEBUG", switch, graph_debug) },
	{ SETTING("GRAPH_NVTX", switch, graph_nvtx) },
	{ SETTING("GRAPH_TRACE", text, graph_trace) },
	{ SETTING("TRACE", text, trace) },
	{ SETTING("PLACES", places, least_with_place), "on" },
	{ SETTING("POISON", switch, poison) },
	{ SETTING("LEAKS", switch, leaks) },
	{ SETTING("SUMMARY", switch, summary) },
	{ SETTING("RECORD", text, record) },
	{ SETTING("GPUS_PER_RANK", number, gpus_per_rank), .min = 1, .max = MAX_DEVICES },
	{ SETTING("VISIBLE", choice, visible), .choices = { "all", "first", "only" } },
	{ SETTING("LAYER", choice, layer), .choices = { "on", "off", "pool" } },
	{ SETTING("PYTHON", switch, python), "on" },
	{ SETTING("FAST_LOAD", switch, fast_load) },
	{ SETTING("OFFLOAD_ACTIVATIONS", switch, offload_activations) },
	{ SETTING("SYSROOT", text, sysroot), .counting = true },
	{ SETTING("HOST_DEVICES", number, host_devices), "2", .min = 1, .max = MAX_DEVICES },
	{ SETTING("HOST_MEMORY", size, host_memory), "80G", .min = 2 * MIB, .max = GIB << 12 },
	{ SETTING("HOST_PCI", text, host_pci) },
	{ SETTING("HOST_CARDS", text, host_cards) },
	{ SETTING("HOST_SEED", number, host_seed), .max = UINT64_MAX },
	{ SETTING("HOST_FAIL", number, host_fail), .max = UINT64_MAX },
};

static struct mutex lock;
static char *overrides[ARRAY_SIZE(table)];
static char *values[ARRAY_SIZE(table)]; /* what the text in `settings` points to */
static enum settings_use fixed_for;

static int setting_parse(const struct setting *setting, const char *text, struct settings *into)
{
	int err = setting->parse(setting, text, (char *)into + setting->offset);

	return err ? fail_within(err, "%s", setting->name) : 0;
}

static int text_replace(char **slot, const char *text)
{
	char *copy = text ? strdup(text) : NULL;

	if (text && !copy)
		return fail_no_memory();
	free(*slot);
	*slot = copy;
	return 0;
}

static bool is_fixed(const struct setting *setting)
{
	assert_held(&lock);
	return fixed_for == FOR_ALL || (fixed_for == FOR_COUNTING && setting->counting);
}

/* Only a change is written, since threads that count may be reading the others. */
static int setting_load(size_t i)
{
	const struct setting *setting = &table[i];
	const char *text = overrides[i] ? overrides[i] : secure_getenv(setting->name);
	struct settings scratch;
	int err;

	text = text && *text ? text : setting->fallback;
	if (is_fixed(setting) || (text && values[i] ? !strcmp(text, values[i]) : text == values[i]))
		return 0;
	err = text ? setting_parse(setting, text, &scratch) : 0;
	if (!err)
		err = text_replace(&values[i], text);
	if (err)
		return err;
	memset((char *)&settings + setting->offset, 0, setting->size);
	return text ? setting_parse(setting, values[i], &settings) : 0;
}

int settings_load_for(enum settings_use use)
{
	int err = 0;

	mutex_lock(&lock);
	if (use > fixed_for || fixed_for == FOR_A_LOOK)
		for (size_t i = 0; i < ARRAY_SIZE(table) && !err; i++)
			err = setting_load(i);
	if (!err && use > fixed_for)
		fixed_for = use;
	mutex_unlock(&lock);
	return err;
}

void settings_lock(void)
{
	mutex_lock(&lock);
}

void settings_unlock(void)
{
	mutex_unlock(&lock);
}

/*
 * A child may open models, whatever its parent's other threads were doing. Handlers that are added
 * first run last before a fork, so this stays the innermost lock.
 */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(settings_lock, settings_unlock, settings_unlock);
}

void settings_reopen(enum settings_use use)
{
	mutex_lock(&lock);
	fixed_for = use;
	mutex_unlock(&lock);
}

static int setting_override(size_t i, const char *value)
{
	struct settings scratch;
	int err = value && *value ? setting_parse(&table[i], value, &scratch) : 0;

	if (err)
		return err;
	mutex_lock(&lock);
	if (is_fixed(&table[i]))
		err = fail(-EBUSY, "%s can be set only before the library's first use",
			   table[i].name);
	else
		err = text_replace(&overrides[i], value);
	mutex_unlock(&lock);
	return err;
}

/* Its place in the table, or -1. */
static int setting_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(table); i++)
		if (!strcmp(name, table[i].name))
			return (int)i;
	return -1;
}

bool setting_is_overridden(const char *name)
{
	int i = setting_find(name);

	return i >= 0 && overrides[i];
}

int cumoor_configure(const char *name, const char *value)
{
	int i;

	if (!name)
		return fail_null();
	i = setting_find(name);
	return i < 0 ? fail(-ENOENT, "there is no setting called %s", name)
		     : setting_override(i, value);
}
