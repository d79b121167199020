// SPDX-License-Identifier: MIT
/* Register a byte with a network card, knowing nothing of cumoor or CUDA. */

#include "verbs.h"

int main(void)
{
	static char byte;

	return provider_register(REGISTER, (uintptr_t)&byte, sizeof(byte));
}
