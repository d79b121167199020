// SPDX-License-Identifier: MIT
/* It is suspended and resumed, and then makes a call that the layer does not know. */

#include <cuda.h>
#include <cumoor.h>
#include <dlfcn.h>
#include <unistd.h>

#define PATIENCE_NS 20000000000ULL

int main(void)
{
	CUresult (*weigh)(double *sum);
	int pid = getpid();
	CUcontext context;
	CUdeviceptr block;
	double sum;

	if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
	    cuMemAlloc(&block, 1) || cumoor_processes_suspend(&pid, 1, PATIENCE_NS, NULL) ||
	    cumoor_processes_resume(&pid, 1, 0, NULL))
		return 1;
	weigh = dlsym(RTLD_DEFAULT, "cuWeigh_v2");
	return !weigh || weigh(&sum);
}
