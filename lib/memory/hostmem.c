// SPDX-License-Identifier: MIT
#include "memory/hostmem.h"

#include <numaif.h>
#include <sys/mman.h>

#include "sys/error.h"
#include "sys/log.h"
#include "sys/process.h"
#include "sys/size.h"
#include "sys/topology.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* In a virtual machine that backs pages on demand, 16 get half as much done as 4 to 8 do. */
#define MAX_POPULATORS 6
#define BYTES_PER_POPULATOR (8 * MIB)

struct populate {
	char *base;
	size_t size;
	size_t unit; /* to a thread at a time: two that met in a huge page would each zero one */
	const cpu_set_t *cpus;
	atomic_size_t next;
	atomic_int error;
};

static int populate_unit(char *unit, size_t size)
{
	if (!madvise(unit, size, MADV_POPULATE_WRITE))
		return 0;
	if (errno != EINVAL)
		return -ENOMEM;
	/* Before Linux 5.14. */
	for (size_t i = 0; i < size; i += 4 * KIB)
		((volatile char *)unit)[i] = 0;
	return 0;
}

static void *populate_units(void *data)
{
	struct populate *job = data;
	size_t at;

	/* Move first: where mbind() is refused, a page lands on the node that first touches it. */
	if (job->cpus)
		sched_setaffinity(0, sizeof(*job->cpus), job->cpus);
	while (!job->error && (at = atomic_fetch_add(&job->next, job->unit)) < job->size)
		if (populate_unit(job->base + at, min_u64(job->unit, job->size - at)))
			job->error = -ENOMEM;
	return NULL;
}

/* Zeroing pages is most of the cost of pinning, and it scales with threads. */
static int populate(int node, char *base, size_t size, size_t unit, bool bound)
{
	pthread_t threads[MAX_POPULATORS];
	cpu_set_t cpus;
	struct populate job = { .base = base, .size = size, .unit = unit, .cpus = &cpus };
	size_t wanted = min_u64(topology_cpus_near(node, &cpus), MAX_POPULATORS), started = 0;

	wanted = min_u64(wanted, max_u64(size / BYTES_PER_POPULATOR, bound ? 0 : 1));
	while (started < wanted &&
	       !thread_start(&threads[started], "cumoor-populate", NULL, populate_units, &job))
		started++;
	if (!started) {
		job.cpus = NULL;
		populate_units(&job);
	}
	while (started)
		pthread_join(threads[--started], NULL);
	return job.error;
}

/* Preferred, not strict: a full node must not bring the out-of-memory killer. */
static bool bind_to_node(int node, void *ptr, size_t size)
{
	enum {
		BITS = 8 * sizeof(unsigned long)
	};
	unsigned long mask[CPU_SETSIZE / BITS] = { 0 };

	mask[node / BITS] = 1UL << (node % BITS);
	if (!mbind(ptr, size, MPOL_PREFERRED, mask, CPU_SETSIZE + 1, 0) || topology_nodes() == 1)
		return true;
	warn_once("mbind is refused here, so pinned memory is placed by first touch");
	return false;
}

/* The kernel gives a huge page only to an aligned range that holds all of it. */
static size_t unit_for(size_t size)
{
	uint64_t huge = size > HOSTMEM_UNIT ? topology_huge_page() : 0;

	return huge && huge <= size ? huge : HOSTMEM_UNIT;
}

int hostmem_map(int node, size_t size, bool shared, void **ptr)
{
	size_t unit = unit_for(size);
	char *base, *raw = mmap(NULL, size + unit, PROT_READ | PROT_WRITE,
				(shared ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS, -1, 0);

	if (raw == MAP_FAILED)
		return fail(-ENOMEM, "the kernel refuses to map %s of host memory", SIZE(size));
	base = (char *)round_up((uintptr_t)raw, unit);
	if (base != raw)
		munmap(raw, base - raw);
	munmap(base + size, raw + unit - base);

	madvise(base, size, MADV_HUGEPAGE);
	/* Otherwise fork copies pinned pages, or leaves the device with the child's. */
	if (!shared)
		madvise(base, size, MADV_DONTFORK);
	if (populate(node, base, size, unit, bind_to_node(node, base, size))) {
		munmap(base, size);
		return fail(-ENOMEM, "the kernel has no %s of host memory to give", SIZE(size));
	}
	*ptr = base;
	return 0;
}

void hostmem_unmap(void *ptr, size_t size)
{
	munmap(ptr, size);
}
