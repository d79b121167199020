// SPDX-License-Identifier: MIT
/* A library that is linked to a later driver's call: it makes the call, or only has its address. */

#include "standin/future.h"

void *reach_call(void);

void *reach_call(void)
{
#ifdef BY_ADDRESS
	return cuLaunchKernel_v9;
#else
	cuLaunchKernel_v9(NULL, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL);
	return NULL;
#endif
}
