// SPDX-License-Identifier: MIT
/* Arrays. The driver does not say what one takes, so it counts as its elements, with no padding. */

#include "preload/count/claim.h"
#include "preload/count/count.h"

#define MAX_EXTENT ((size_t)1 << 28) /* more than any card allows */

/* Of an element, with all its channels. A format that is not here has 32 at most. */
static unsigned int element_bits(CUarray_format format, unsigned int channels)
{
	if (format >= CU_AD_FORMAT_BC1_UNORM && format <= CU_AD_FORMAT_BC7_UNORM_SRGB)
		return format <= CU_AD_FORMAT_BC1_UNORM_SRGB || format == CU_AD_FORMAT_BC4_UNORM ||
				       format == CU_AD_FORMAT_BC4_SNORM
			       ? 4
			       : 8;
	/* These come in threes, of 1, 2 and 4 channels, with 8 and 16 bits in turn. */
	if (format >= CU_AD_FORMAT_UNORM_INT8X1 && format <= CU_AD_FORMAT_SNORM_INT16X4)
		return ((format - CU_AD_FORMAT_UNORM_INT8X1) / 3 % 2 ? 16 : 8) * channels;
	switch (format) {
	case CU_AD_FORMAT_UNSIGNED_INT8:
	case CU_AD_FORMAT_SIGNED_INT8:
		return 8 * channels;
	case CU_AD_FORMAT_UNSIGNED_INT16:
	case CU_AD_FORMAT_SIGNED_INT16:
	case CU_AD_FORMAT_HALF:
		return 16 * channels;
	case CU_AD_FORMAT_UNSIGNED_INT32:
	case CU_AD_FORMAT_SIGNED_INT32:
	case CU_AD_FORMAT_FLOAT:
		return 32 * channels;
	case CU_AD_FORMAT_NV12:
		return 12;
	default:
		return 32;
	}
}

static double extent_at(size_t extent, unsigned int level)
{
	return (double)(extent >> level ? extent >> level : 1);
}

/* 0 for one that is malformed, or that gets its memory from cuMemCreate. */
static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned int levels)
{
	bool layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
	size_t extents = shape->Width | shape->Height | (layers ? 0 : shape->Depth);
	double elements = 0, bytes;

	if (shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) || !shape->Width ||
	    extents >= MAX_EXTENT || shape->NumChannels > 4)
		return 0;
	for (unsigned int level = 0; !level || (level < levels && extents >> level); level++)
		elements += extent_at(shape->Width, level) * extent_at(shape->Height, level) *
			    extent_at(shape->Depth, layers ? 0 : level);
	bytes = (elements * element_bits(shape->Format, shape->NumChannels) + 7) / 8;
	return bytes < (double)(GIB * MIB) ? (uint64_t)bytes : 0;
}

static CUresult begin(uint64_t bytes, struct record **record)
{
	return claim_begin(ARRAY, CUMOOR_CHARGE_DEVICE, "cuArrayCreate", device_footprint(bytes),
			   record);
}

static CUresult finish(struct record *record, CUresult result, void *const *handle, uint64_t bytes)
{
	record->start = result ? 0 : (uintptr_t)*handle;
	return claim_end(&arrays, record, result, bytes, device_footprint(bytes));
}

CUresult array_create(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
	uint64_t bytes =
		shape ? array_bytes(&(CUDA_ARRAY3D_DESCRIPTOR){ shape->Width, shape->Height, 0,
								shape->Format, shape->NumChannels,
								0 },
				    1)
		      : 0;
	struct record *record;
	CUresult result = begin(bytes, &record);

	if (result)
		return result;
	result = WITH_ROOM(record->card, bytes, driver.cuArrayCreate_v2(array, shape));
	return finish(record, result, (void **)array, bytes);
}

CUresult array_create_3d(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
	uint64_t bytes = shape ? array_bytes(shape, 1) : 0;
	struct record *record;
	CUresult result = begin(bytes, &record);

	if (result)
		return result;
	result = WITH_ROOM(record->card, bytes, driver.cuArray3DCreate_v2(array, shape));
	return finish(record, result, (void **)array, bytes);
}

CUresult array_create_mipmapped(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
				unsigned int levels)
{
	uint64_t bytes = shape ? array_bytes(shape, levels) : 0;
	struct record *record;
	CUresult result = begin(bytes, &record);

	if (result)
		return result;
	result =
		WITH_ROOM(record->card, bytes, driver.cuMipmappedArrayCreate(array, shape, levels));
	return finish(record, result, (void **)array, bytes);
}

CUresult array_destroy(CUarray array)
{
	struct record *record = table_take(&arrays, (uintptr_t)array, KIND(ARRAY));

	return table_finish(&arrays, record, driver.cuArrayDestroy(array));
}

CUresult array_destroy_mipmapped(CUmipmappedArray array)
{
	struct record *record = table_take(&arrays, (uintptr_t)array, KIND(ARRAY));

	return table_finish(&arrays, record, driver.cuMipmappedArrayDestroy(array));
}
