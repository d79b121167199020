/* SPDX-License-Identifier: MIT */
/* How each function begins that the program gets in place of the driver's. */
#ifndef CUMOOR_PRELOAD_ENTRY_H
#define CUMOOR_PRELOAD_ENTRY_H

/*
 * UCX learns of allocations by writing a jump over the start of each function that dlsym() gives
 * it. It must first move those instructions elsewhere, and knows only a few kinds, so that is how
 * every hook begins. It then sees all that it would have seen in the driver only if every call
 * comes that way: the library's too, and those of a process in which the layer is off.
 */
#if defined(__x86_64__)
#define PATCHABLE_START ".rept 3\nmov $0, %eax\n.endr\njmp "
#else
#define PATCHABLE_START ".rept 5\nmov x16, #0\n.endr\nb "
#endif

#define DEFINE_ENTRY(entry, target)                                                         \
	__asm__(".pushsection .text\n.p2align 4\n.globl " entry "\n.hidden " entry          \
		"\n.type " entry ", %function\n" entry                                      \
		":\n.cfi_startproc\n" PATCHABLE_START target "\n.cfi_endproc\n.size " entry \
		", . - " entry "\n.popsection")

#endif
