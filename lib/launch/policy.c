// SPDX-License-Identifier: MIT
#include "launch/policy.h"

#include <numaif.h>

#include "sys/log.h"
#include "sys/topology.h"

#ifndef MPOL_PREFERRED_MANY
#define MPOL_PREFERRED_MANY 5 /* Linux 5.15 */
#endif

bool policy_is_chosen(bool planned)
{
	int mode;

	if (get_mempolicy(&mode, NULL, 0, NULL, 0) || mode == MPOL_DEFAULT)
		return false;
	return !planned || (mode != MPOL_PREFERRED && mode != MPOL_PREFERRED_MANY);
}

/* Preferred, not strict: a full node must not bring the out-of-memory killer. */
void policy_prefer(const cpu_set_t *nodes)
{
	int mode = CPU_COUNT(nodes) > 1 ? MPOL_PREFERRED_MANY : MPOL_PREFERRED;
	cpu_set_t online;

	if (!set_mempolicy(mode, (const unsigned long *)nodes, CPU_SETSIZE + 1))
		return;
	topology_online_nodes(&online);
	if (!CPU_EQUAL(nodes, &online))
		log_message("set_mempolicy is refused here, so memory is placed by first touch");
}
