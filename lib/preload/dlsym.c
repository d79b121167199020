// SPDX-License-Identifier: MIT
/* dlsym(), which gives a hook where it would have given one of the driver's functions. */

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "preload/gate/newer.h"
#include "preload/hooks.h"
#include "preload/objects.h"
#include "preload/symbols.h"

/* Returned in two registers. If there is an @other, dlsym() is left to that. */
struct verdict {
	void *answer;
	dlsym_fn other;
};

struct objects {
	char **names;
	size_t count;
	const void *caller;
	bool past_caller;
};

static int note_if_later(struct dl_phdr_info *object, size_t size, void *data)
{
	struct objects *objects = data;
	char **names;

	if (!objects->past_caller) {
		objects->past_caller = segment_holding(object, objects->caller);
		return 0;
	}
	names = reallocarray(objects->names, objects->count + 1, sizeof(*names));
	if (!names)
		return 1;
	objects->names = names;
	names[objects->count++] = strdup(object->dlpi_name);
	return 0;
}

/* @name as the loaded object @file defines it, not one that it depends on. */
static void *own_definition(const char *file, const char *name)
{
	void *handle = file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
	void *symbol = handle ? dlsym_of_libc()(handle, name) : NULL;
	struct link_map *map;

	if (symbol &&
	    (dlinfo(handle, RTLD_DI_LINKMAP, &map) || object_of(symbol) != object_of(map->l_ld)))
		symbol = NULL;
	if (handle)
		dlclose(handle);
	return symbol;
}

/* The first definition in an object that was loaded after the @caller's, but for the layer's. */
static void *definition_after(const void *caller, const struct hook *hook)
{
	struct objects objects = { .caller = caller };
	void *found = NULL;

	dl_iterate_phdr(note_if_later, &objects);
	for (size_t i = 0; i < objects.count; i++) {
		if (!found || found == hook->export)
			found = own_definition(objects.names[i], hook->name);
		free(objects.names[i]);
	}
	free(objects.names);
	return found == hook->export ? NULL : found;
}

void *hook_namesake(const struct hook *hook)
{
	void *found = definition_after(hook->export, hook);

	dlerror();
	return found;
}

static struct verdict give(void *answer)
{
	dlerror();
	return (struct verdict){ answer, NULL };
}

static struct verdict leave_to_other(void)
{
	return (struct verdict){ NULL, dlsym_of_program() };
}

/* The export must not pass for a function that the driver lacks. This lookup sets dlerror(). */
static struct verdict absent(const struct hook *hook)
{
	return (struct verdict){ dlsym_of_libc()(RTLD_NEXT, hook->name), NULL };
}

static struct verdict judge_next(const struct hook *hook, const void *caller)
{
	void *next = definition_after(caller, hook);

	if (next && next != hook_original(hook))
		return leave_to_other();
	if (hook_original(hook))
		return give(hook->function);
	return hook_destination(hook) ? leave_to_other() : absent(hook);
}

static struct verdict judge(void *handle, const struct hook *hook, const void *caller)
{
	void *original = hook_original(hook), *found;

	if (driver_contains(caller))
		return original ? give(original) : leave_to_other();
	if (handle == RTLD_NEXT)
		return judge_next(hook, caller);
	found = dlsym_of_program()(handle, hook->name);
	/* A caller's own scope may have the driver, and the layer exports no newer call. */
	if (found ? found == hook->export : handle == RTLD_DEFAULT) {
		found = hook_destination(hook);
		return found ? give(found) : absent(hook);
	}
	return found && found == original ? give(hook->function) : leave_to_other();
}

/* With no call of the C library, whose string functions a sanitizer may not have found yet. */
before_sanitizers static bool may_be_hooked(const char *name)
{
	if (name[0] == 'c')
		return name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
	return name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l';
}

static const struct hook *find_hook(const char *name, const void *caller)
{
	const struct hook *hook = hook_named(name);

	return hook || !driver_find() || driver_contains(caller) ? hook : newer_named(name);
}

struct verdict dlsym_judge(void *handle, const char *name, const void *caller);

before_sanitizers __attribute__((used)) struct verdict dlsym_judge(void *handle, const char *name,
								   const void *caller)
{
	const struct hook *hook = may_be_hooked(name) ? find_hook(name, caller) : NULL;

	return hook ? judge(handle, hook, caller) : (struct verdict){ NULL, dlsym_of_program() };
}

/*
 * The C library learns from the return address who asks, for RTLD_NEXT and RTLD_DEFAULT. So it must
 * be reached by a jump, which C cannot promise.
 */
#define DLSYM(body)                                                                              \
	__asm__(".pushsection .text\n.p2align 4\n.globl dlsym\n.type dlsym, %function\ndlsym:\n" \
		".cfi_startproc\n" body ".cfi_endproc\n.size dlsym, . - dlsym\n.popsection")

#if defined(__x86_64__)
DLSYM("	endbr64\n"
      "	mov (%rsp), %rdx\n"
      "	sub $24, %rsp\n"
      "	.cfi_adjust_cfa_offset 24\n"
      "	mov %rdi, (%rsp)\n"
      "	mov %rsi, 8(%rsp)\n"
      "	call dlsym_judge\n"
      "	mov (%rsp), %rdi\n"
      "	mov 8(%rsp), %rsi\n"
      "	add $24, %rsp\n"
      "	.cfi_adjust_cfa_offset -24\n"
      "	test %rdx, %rdx\n"
      "	jz 1f\n"
      "	jmp *%rdx\n"
      "1:	ret\n");
#elif defined(__aarch64__)
DLSYM("	hint #34\n" /* bti c */
      "	stp x29, x30, [sp, #-32]!\n"
      "	.cfi_adjust_cfa_offset 32\n"
      "	.cfi_rel_offset x29, 0\n"
      "	.cfi_rel_offset x30, 8\n"
      "	mov x29, sp\n"
      "	stp x0, x1, [sp, #16]\n"
      "	mov x2, x30\n"
      "	bl dlsym_judge\n"
      "	mov x16, x1\n"
      "	cbz x16, 1f\n"
      "	ldp x0, x1, [sp, #16]\n"
      "1:	ldp x29, x30, [sp], #32\n"
      "	.cfi_adjust_cfa_offset -32\n"
      "	.cfi_restore x29\n"
      "	.cfi_restore x30\n"
      "	cbz x16, 2f\n"
      "	br x16\n"
      "2:	ret\n");
#else
#error "The layer needs x86-64 or arm64."
#endif
