// SPDX-License-Identifier: MIT
/* Load rank 0's half of a model: matrices are split by rows, and the rest is taken whole. */

#include <cumoor.h>
#include <stdio.h>
#include <stdlib.h>

static int load_half(struct cumoor_device *dev, struct cumoor_model *model,
		     struct cumoor_part *parts)
{
	size_t count = cumoor_model_count(model), bytes = 0;
	int err = 0;

	for (size_t i = 0; i < count && !err; i++) {
		parts[i].tensor = cumoor_model_tensor(model, i);
		if (parts[i].tensor->dims == 2)
			err = cumoor_part_shard(&parts[i], 0, 0, 2);
	}
	if (!err)
		err = cumoor_load(dev, parts, count, NULL, NULL, NULL);

	/* Kernels on the same stream could use each parts[i].ptr here. */

	for (size_t i = 0; i < count && !err; i++) {
		bytes += parts[i].bytes;
		err = cumoor_free(dev, parts[i].ptr, NULL);
	}
	if (!err)
		printf("%zu bytes in %zu tensors\n", bytes, count);
	return err;
}

int main(int argc, char **argv)
{
	struct cumoor_device *dev;
	struct cumoor_model *model;
	struct cumoor_part *parts;
	int failed;

	if (cumoor_model_open(argc > 1 ? argv[1] : ".", &model) || cumoor_device_get(0, &dev)) {
		fprintf(stderr, "%s\n", cumoor_error());
		return 1;
	}
	parts = (struct cumoor_part *)calloc(cumoor_model_count(model) + 1, sizeof(*parts));
	failed = !parts || load_half(dev, model, parts);
	if (failed)
		fprintf(stderr, "%s\n", parts ? cumoor_error() : "out of memory");
	free(parts);
	cumoor_model_close(model);
	return failed;
}
