/* SPDX-License-Identifier: MIT */
/* The little of NVML that tells of memory. Its own header is not among CUDA's runtime headers. */
#ifndef CUMOOR_STANDIN_NVML_NVML_H
#define CUMOOR_STANDIN_NVML_NVML_H

#define NVML_INVALID_ARGUMENT 2
#define NVML_VERSION_MISMATCH 25

struct nvml_device;

struct nvml_memory {
	unsigned long long total, free, used;
};

/* Here what the driver keeps for itself is apart from what is used. */
#define NVML_MEMORY_V2 ((unsigned int)sizeof(struct nvml_memory_v2) | 2U << 24)
struct nvml_memory_v2 {
	unsigned int version;
	unsigned long long total, reserved, free, used;
};

struct nvml_pci {
	char short_address[16];
	unsigned int domain, bus, device, device_id, subsystem_id;
	char address[32];
};

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByIndex_v2(unsigned int index, struct nvml_device **device);
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct nvml_device **device);
int nvmlDeviceGetPciInfo_v3(struct nvml_device *device, struct nvml_pci *pci);
int nvmlDeviceGetUUID(struct nvml_device *device, char *text, unsigned int size);
int nvmlDeviceGetMemoryInfo(struct nvml_device *device, struct nvml_memory *memory);
int nvmlDeviceGetMemoryInfo_v2(struct nvml_device *device, struct nvml_memory_v2 *memory);

#endif
