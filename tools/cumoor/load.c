// SPDX-License-Identifier: MIT
/* cumoor load */

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "common/command.h"
#include "common/weights.h"

#define CHUNK (32 * MIB)
#define BAR_WIDTH 30

struct job {
	bool json, digest, verify, list, shard;
	int device;		  /* -1: this rank's */
	unsigned int rank, ranks; /* with no ranks, as the launcher says */
	struct cumoor_device *dev;
	struct weights *models;
	size_t count, tensors;
	uint64_t bytes, done;
	double started, seconds;
	unsigned char *from_device, *from_file;
	json_t *crcs;
};

static bool draw_progress(uint64_t done, uint64_t total, void *data)
{
	const struct job *job = data;
	uint64_t bytes = job->done + done;
	double share = job->bytes ? (double)bytes / (double)job->bytes : 1;
	char bar[BAR_WIDTH + 1] = "";

	for (int i = 0; i < BAR_WIDTH; i++)
		bar[i] = i < share * BAR_WIDTH ? '#' : '.';
	fprintf(stderr, "\r[%s] %3.0f%%  %s of %s  %.1f GB/s\033[K\r", bar, 100 * share,
		SIZE(bytes), SIZE(job->bytes),
		(double)bytes / (seconds_now() - job->started) / 1e9);
	return true;
}

/* There, device memory is this machine's own, and the kernel would kill us without a word. */
static void check_host_has_room(const struct job *job)
{
	struct cumoor_system_info system = system_info();

	if (!strcmp(system.platform, "host") && job->bytes > system.memory_bytes)
		die("%s: the model is too large for the host platform: it needs %s, and this machine "
		    "allows %s",
		    job->models->path, SIZE(job->bytes), SIZE(system.memory_bytes));
}

static struct cumoor_rank_info this_rank(void)
{
	struct cumoor_rank_info info = { .struct_size = sizeof(info) };

	check(cumoor_rank_info(&info));
	return info;
}

static void shard_as_launched(struct job *job)
{
	struct cumoor_rank_info info = this_rank();

	if (!info.ranks)
		die("%s does not say how many ranks there are: give --shard=%d/RANKS",
		    info.launcher, info.rank);
	job->rank = info.rank;
	job->ranks = info.ranks;
}

static void open_all(struct job *job, char **paths)
{
	job->models = allocate(job->count, sizeof(*job->models));
	for (size_t i = 0; i < job->count; i++) {
		weights_open(&job->models[i], paths[i]);
		if (job->shard)
			weights_shard(&job->models[i], job->rank, job->ranks);
		job->tensors += job->models[i].count;
		job->bytes += job->models[i].bytes;
	}
}

/* Making the context is not counted; opening is, but comes first so that bad input fails fast. */
static void load_all(struct job *job, char **paths)
{
	bool terminal = isatty(STDERR_FILENO) && !job->json;
	double opening = seconds_now();

	open_all(job, paths);
	opening = seconds_now() - opening;
	if (job->device < 0)
		job->device = this_rank().device;
	check(cumoor_device_get(job->device, &job->dev));
	check_host_has_room(job);
	job->started = seconds_now() - opening;
	for (size_t i = 0; i < job->count; i++) {
		weights_load(&job->models[i], job->dev, terminal ? draw_progress : NULL, job);
		job->done += job->models[i].bytes;
	}
	job->seconds = seconds_now() - job->started;
	if (terminal)
		fputc('\n', stderr);
}

static void report_difference(const struct cumoor_tensor *tensor)
{
	check(cumoor_tensor_check_stale(tensor));
	die("%s: tensor \"%s\" differs between the device and the file", tensor->file,
	    tensor->name);
}

/* An array that is stored as slices has no one place in a file, so it is loaded to the host. */
static void verify_slices(const struct job *job, const struct weights *model,
			  const struct cumoor_part *part)
{
	const struct cumoor_tensor *tensor = part->tensor;
	uint64_t *start = allocate(2 * tensor->dims, sizeof(*start)), *count = start + tensor->dims;
	uint64_t row_bits = tensor->bytes * 8 / tensor->shape[0];
	uint64_t least = row_bits % 8 ? 8 : 1,
		 step = larger(CHUNK * 8 / row_bits / least, 1) * least;
	size_t room = smaller(step * row_bits / 8, part->bytes);
	char *from_file = allocate(room, 2), *from_device = from_file + room;
	struct cumoor_slice slice = { tensor->name, tensor->dtype, tensor->shape,   tensor->dims,
				      start,	    count,	   .ptr = from_file };

	memcpy(count, tensor->shape, tensor->dims * sizeof(*count));
	start[0] = part->sliced ? part->start : 0;
	for (size_t at = 0; at < part->bytes; at += room, start[0] += step) {
		size_t size = smaller(room, part->bytes - at);

		count[0] = size * 8 / row_bits;
		check(cumoor_load_slices(NULL, model->model, &slice, 1, NULL, NULL, NULL));
		check(cumoor_copy(job->dev, from_device, (char *)part->ptr + at, size, NULL));
		if (memcmp(from_device, from_file, size) != 0)
			report_difference(tensor);
	}
	free(from_file);
	free(start);
}

/* By plain pread, so that the check shares no code with the load. */
static void verify_chunk(const struct job *job, const struct cumoor_part *part, uint64_t at,
			 size_t size)
{
	const struct cumoor_tensor *tensor = part->tensor;

	for (size_t got = 0; got < size;) {
		ssize_t n = pread(tensor->fd, job->from_file + got, size - got,
				  (off_t)(part_offset(part) + at + got));

		if (n <= 0)
			die("%s: cannot read it again: %s", tensor->file,
			    n ? strerror(errno) : "it has become shorter");
		got += n;
	}
	if (memcmp(job->from_device, job->from_file, size) != 0)
		report_difference(tensor);
}

/* Two models may use one name. The later one's then has its path in front. */
static void record_crc(const struct job *job, const struct weights *model, const char *name,
		       uLong crc)
{
	json_t *key = json_text(name);

	while (json_object_get(job->crcs, json_string_value(key))) {
		json_t *path = json_text(model->path);
		json_t *longer =
			json_sprintf("%s:%s", json_string_value(path), json_string_value(key));

		json_decref(path);
		json_decref(key);
		key = longer;
	}
	json_object_set_new(job->crcs, json_string_value(key), json_integer((json_int_t)crc));
	json_decref(key);
}

static void read_back(const struct job *job, const struct weights *model,
		      const struct cumoor_part *part)
{
	uLong crc = crc32(0, NULL, 0);

	for (size_t at = 0; at < part->bytes; at += CHUNK) {
		size_t size = smaller(CHUNK, part->bytes - at);

		check(cumoor_copy(job->dev, job->from_device, (char *)part->ptr + at, size, NULL));
		if (job->digest)
			crc = crc32(crc, job->from_device, size);
		if (job->verify && !part->tensor->slices)
			verify_chunk(job, part, at, size);
	}
	if (job->verify && part->tensor->slices && part->bytes)
		verify_slices(job, model, part);
	if (job->digest)
		record_crc(job, model, part->tensor->name, crc);
}

static void read_all_back(struct job *job)
{
	job->from_device = allocate(CHUNK, 1);
	job->from_file = allocate(CHUNK, 1);
	job->crcs = json_object();
	for (size_t i = 0; i < job->count; i++)
		for (size_t j = 0; j < job->models[i].count; j++)
			read_back(job, &job->models[i], &job->models[i].parts[j]);
	free(job->from_device);
	free(job->from_file);
}

/* For each reason why tensors could not be checked for damage, how many. */
static json_t *count_unchecked(const struct job *job, size_t *checked)
{
	json_t *reasons = json_object();

	*checked = 0;
	for (size_t i = 0; i < job->count; i++) {
		for (size_t j = 0; j < job->models[i].count; j++) {
			const char *why = job->models[i].parts[j].tensor->unchecked;

			if (why)
				json_object_set_new(reasons, why,
						    json_integer(json_integer_value(json_object_get(
									 reasons, why)) +
								 1));
			else
				++*checked;
		}
	}
	return reasons;
}

static void print_verdict(const struct job *job)
{
	size_t checked;
	json_t *reasons = count_unchecked(job, &checked), *count;
	const char *why;

	puts("Verified the copy: every byte on the device equals the file's");
	if (checked)
		printf("Checked for damage: %zu of %zu tensors match the checksums that were saved\n",
		       checked, job->tensors);
	json_object_foreach(reasons, why, count)
		printf("Not checked for damage: %lld of %zu tensors (%s)\n",
		       json_integer_value(count), job->tensors, why);
	json_decref(reasons);
}

static void print_result(const struct job *job)
{
	const char *name;
	json_t *crc;

	json_object_foreach(job->crcs, name, crc) {
		printf("%08llx  ", json_integer_value(crc));
		print_safely(stdout, name);
		putchar('\n');
	}
	if (job->shard)
		printf("Rank %u of %u: ", job->rank, job->ranks);
	printf("Loaded %zu tensors, %s, into device %d (%s: %s) in %.3f s: %.1f GB/s\n",
	       job->tensors, SIZE(job->bytes), job->device, system_info().platform,
	       device_info(job->device).name, job->seconds,
	       (double)job->bytes / job->seconds / 1e9);
	if (job->verify)
		print_verdict(job);
}

static void print_result_json(const struct job *job)
{
	json_t *result = json_pack(
		"{ss si sI sI sf sI}", "platform", system_info().platform, "device", job->device,
		"tensors", (json_int_t)job->tensors, "bytes", (json_int_t)job->bytes, "seconds",
		job->seconds, "peak_pinned_bytes", (json_int_t)stats_of(NULL).peak_reserved_bytes);

	if (job->shard) {
		json_object_set_new(result, "rank", json_integer(job->rank));
		json_object_set_new(result, "ranks", json_integer(job->ranks));
	}
	if (job->verify) {
		size_t checked;

		json_object_set_new(result, "verified", json_true());
		json_object_set_new(result, "unchecked", count_unchecked(job, &checked));
		json_object_set_new(result, "checked", json_integer((json_int_t)checked));
	}
	if (job->digest)
		json_object_set(result, "crc32", job->crcs);
	print_json(result);
}

static json_t *describe_tensor(const struct cumoor_tensor *tensor)
{
	json_t *shape = json_array();

	for (size_t i = 0; i < tensor->dims; i++)
		json_array_append_new(shape, json_integer((json_int_t)tensor->shape[i]));
	return json_pack("{ss ss so sI so}", "name", tensor->name, "dtype", tensor->dtype, "shape",
			 shape, "bytes", (json_int_t)tensor->bytes, "file",
			 json_text(tensor->file));
}

static void print_tensor(const struct cumoor_tensor *tensor)
{
	printf("%-8s %10s  ", tensor->dtype, SIZE(tensor->bytes));
	print_safely(stdout, tensor->name);
	printf(" [");
	for (size_t i = 0; i < tensor->dims; i++)
		printf("%s%llu", i ? ", " : "", (unsigned long long)tensor->shape[i]);
	puts("]");
}

static void list_all(const struct job *job)
{
	json_t *list = json_array();

	for (size_t i = 0; i < job->count; i++) {
		for (size_t j = 0; j < job->models[i].count; j++) {
			if (job->json)
				json_array_append_new(
					list, describe_tensor(job->models[i].parts[j].tensor));
			else
				print_tensor(job->models[i].parts[j].tensor);
		}
	}
	if (job->json)
		print_json(json_pack("{sI sI sO}", "tensors", (json_int_t)job->tensors, "bytes",
				     (json_int_t)job->bytes, "list", list));
	json_decref(list);
}

static void parse_shard(struct job *job, char *text)
{
	const char *rank = strsep(&text, "/");

	if (!text)
		usage_error("--shard: \"%s\" is not a rank and a count, such as 0/4", rank);
	job->ranks = number_argument("--shard", text, 1, INT_MAX);
	job->rank = number_argument("--shard", rank, 0, job->ranks - 1);
}

static void parse(struct job *job, int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "digest", no_argument, NULL, 'g' },
		{ "verify", no_argument, NULL, 'v' },
		{ "list", no_argument, NULL, 'l' },
		{ "device", required_argument, NULL, 'd' },
		{ "shard", optional_argument, NULL, 's' },
		{ 0 },
	};
	int option;

	while ((option = next_option(argc, argv, "", options)) != -1) {
		job->json |= option == 'j';
		job->digest |= option == 'g';
		job->verify |= option == 'v';
		job->list |= option == 'l';
		job->shard |= option == 's';
		if (option == 's' && optarg)
			parse_shard(job, optarg);
		if (option == 'd')
			job->device = (int)number_argument("--device", optarg, 0, 1023);
	}
	job->count = argc - optind;
	if (!job->count)
		usage_error("name a safetensors file, an index or a model's folder");
	if (job->list && (job->digest || job->verify || job->shard))
		usage_error("--list loads nothing, so there is nothing to digest, verify or shard");
}

static int run(int argc, char **argv)
{
	struct job job = { .device = -1 };

	parse(&job, argc, argv);
	if (job.shard && !job.ranks)
		shard_as_launched(&job);
	if (job.list) {
		open_all(&job, argv + optind);
		list_all(&job);
	} else {
		load_all(&job, argv + optind);
		if (job.digest || job.verify)
			read_all_back(&job);
		(job.json ? print_result_json : print_result)(&job);
	}
	for (size_t i = 0; i < job.count; i++)
		weights_close(&job.models[i], job.dev);
	free(job.models);
	json_decref(job.crcs);
	return 0;
}

const struct command load_command = {
	"load",
	"load safetensors models into device memory",
	"[OPTIONS] PATH...\n"
	"\n"
	"Load models into device memory, and say how long it took. A PATH is a\n"
	".safetensors file, a .safetensors.index.json, or a model's folder.\n"
	"\n"
	"  --verify     read everything back, compare it with the files, and say which\n"
	"               tensors had checksums, which every load checks\n"
	"  --digest     print each tensor's CRC-32, as read back from the device\n"
	"  --list       list the tensors without loading them\n"
	"  --shard      load only this rank's rows of each tensor; --shard=1/4 names\n"
	"               the rank and the count, where no launcher does\n"
	"  --device N   load into device N, not this rank's\n"
	"  --json       print one JSON object\n"
	"\n"
	"Example: cumoor load --verify models/llama-3-8b\n",
	run,
};
