// SPDX-License-Identifier: MIT
/*
 * With nvidia-peermem, a program can register a block with a network card through no CUDA call.
 * However it has found ibv_reg_mr() or its kin, the card's provider then calls one of these three
 * commands in libibverbs. They are private to rdma-core, so only their first arguments are relied
 * on. DEVX sends a command of its own, but first keeps the range from forks.
 */

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include "preload/gate/gate.h"
#include "preload/pool/view.h"
#include "preload/symbols.h"
#include "preload/words.h"

/* From <infiniband/verbs.h>: a flag of ibv_rereg_mr(), and the start of ibv_mr_init_attr. */
#define CHANGE_TRANSLATION (1 << 0)
#define HAS_ADDRESS (1 << 1)

struct registration {
	size_t length;
	int access;
	uint64_t mask, iova;
	uintptr_t address;
};

typedef int (*command)(PARAMETERS);

/* For one place that calls one of them. None is ever freed. */
struct binding {
	const void *caller;
	const char *name;
	command callee;
	struct binding *next;
};

/* A function of cumoor_hook_add() has its pool locked, and is told when the pages go. */
static void note_registration(uintptr_t address, size_t length)
{
	if (layer_mode >= LAYER_ON && !gate_is_inside())
		view_expose_range(address, length);
}

/* @name as @handle gives it, unless that is a wrapper. None has a reason to wrap the other call. */
static void *find_in_verbs(void *handle, const char *name)
{
	void *found = dlsym_of_libc()(handle, name);
	void *landmark = dlsym_of_libc()(handle, "ibv_node_type_str");

	return object_of(found) == object_of(landmark) ? found : NULL;
}

/*
 * What @caller would have been bound to: a later wrapper, or else its libibverbs. That may be in no
 * scope but its own, and not be the only one. The handle is kept, so that the answer stays good.
 */
static command look_up(const char *name, const void *caller)
{
	void *found = dlsym_of_libc()(RTLD_NEXT, name);
	Dl_info object;
	void *handle =
		dladdr(caller, &object) ? dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;

	if (handle && found == find_in_verbs(RTLD_NEXT, name))
		found = find_in_verbs(handle, name) ?: found;
	dlerror();
	return found;
}

static command find_command(const char *name, const void *caller)
{
	static struct binding *_Atomic bindings;
	struct binding *binding = bindings;

	while (binding && (binding->caller != caller || binding->name != name))
		binding = binding->next;
	if (binding)
		return binding->callee;
	binding = malloc(sizeof(*binding));
	if (!binding)
		return look_up(name, caller);
	*binding = (struct binding){ caller, name, look_up(name, caller), bindings };
	while (!atomic_compare_exchange_weak(&bindings, &binding->next, binding))
		continue;
	return binding->callee;
}

#define DEFINE(name, note)                                                         \
	exported int name(PARAMETERS);                                             \
	int name(PARAMETERS)                                                       \
	{                                                                          \
		command callee = find_command(#name, __builtin_return_address(0)); \
		volatile int result;                                               \
                                                                                   \
		note;                                                              \
		result = callee ? callee(ARGUMENTS) : ENOSYS;                      \
		return result;                                                     \
	}

static void note_change(uint32_t flags, uintptr_t address, size_t length)
{
	if (flags & CHANGE_TRANSLATION)
		note_registration(address, length);
}

static void note_described(const struct registration *registration)
{
	if (registration->mask & HAS_ADDRESS)
		note_registration(registration->address, registration->length);
}

DEFINE(ibv_cmd_reg_mr, note_registration(b, c))
DEFINE(ibv_cmd_rereg_mr, note_change(b, c, d))
DEFINE(ibv_cmd_reg_mr_ex, note_described((const void *)c))
DEFINE(ibv_dontfork_range, note_registration(a, b))
