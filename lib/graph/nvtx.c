// SPDX-License-Identifier: MIT
#include "graph/nvtx.h"

#include <stdio.h>

#include "sys/error.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

int nvtx_check(void)
{
	return 0;
}

void nvtx_push(enum phase phase, const char *task)
{
	static const struct {
		const char *name;
		uint32_t colour;
	} phases[PHASES] = { { "wait", 0xffe69f00 },
			     { "run", 0xff009e73 },
			     { "record", 0xff0072b2 } };
	char message[256];
	nvtxEventAttributes_t range = {
		.version = NVTX_VERSION,
		.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
		.colorType = NVTX_COLOR_ARGB,
		.color = phases[phase].colour,
		.messageType = NVTX_MESSAGE_TYPE_ASCII,
		.message.ascii = message,
	};

	snprintf(message, sizeof(message), "%s %s", phases[phase].name, task);
	nvtxRangePushEx(&range);
}

void nvtx_pop(void)
{
	nvtxRangePop();
}

#else

int nvtx_check(void)
{
	return fail(-ENOTSUP,
		    "this build has no NVTX, since it found no nvtx3/nvToolsExt.h: rebuild "
		    "with CUDA_HOME set");
}

/* The switch cannot be turned on. */
void nvtx_push(enum phase phase, const char *task)
{
}

void nvtx_pop(void)
{
}

#endif
