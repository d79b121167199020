// SPDX-License-Identifier: MIT
/*
 * The compiler's unwinder takes microseconds, so it runs only for a return address that is new. The
 * cache then has that frame's role and size, and later walks hop from one return address to the
 * next. A frame whose size varies leads to a word that is not in the cache, and so to the unwinder.
 */
#include "place/native.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unwind.h>

#include "place/cache.h"
#include "place/demangle.h"
#include "place/interpreter.h"
#include "place/names.h"
#include "place/symbol.h"

#define MAX_DEPTH 64
#define TRAIL_LENGTH 6
#define LONGEST_FUNCTION 72 /* so that a name has room for its file too */

/* Only there is a return address always the word below its frame. */
#if defined(__x86_64__)
#define CAN_HOP true
#else
#define CAN_HOP false
#endif

/* A frame in the cache is its role, and above that a number. */
enum role {
	PASSES_ON = 1, /* cumoor's, CUDA's or a container's; the number is its size, or 0 */
	UNNAMED,       /* in a stripped file; likewise */
	NAMED,	       /* the number is its place, which the C library does not get */
	FRAMEWORK,     /* a Python package's, on a thread that runs no Python */
};

#define ROLE_BITS 3
#define MAX_NUMBER (CACHE_VALUE_MASK >> ROLE_BITS)
#define frame_of(role, number) ((role) | (uint32_t)(number) << ROLE_BITS)
#define role_of(frame) ((frame) % (1 << ROLE_BITS))
#define number_of(frame) ((frame) >> ROLE_BITS)

struct walk {
	uintptr_t address, stack; /* of the frame that it has come to */
	uint32_t frame;
	unsigned int depth, unnamed;
	uintptr_t trail[TRAIL_LENGTH]; /* the first unnamed frames */
};

static const char *const passing_files[] = { "libcumoor.so",
					     "libcumoor-preload.so",
					     "libcuda.so",
					     "libcudart.",
					     "libcudart-",
					     "libucm",
					     NULL };
static const char *const system_files[] = { "libc.so", "libc-", "libpthread", "ld-", NULL };

/* nvcc links the runtime into the program. C++ names are here as they are mangled. */
static const char *const passing_functions[] = { "libcudart_static_", "__cudart",
						 "cudaMalloc",	      "cudaHostAlloc",
						 "cudaHostRegister",  "cudaGraph",
						 "cumoor_",	      NULL };
static const char *const passing_scopes[] = { "St",
					      "9__gnu_cxx",
					      "6cudart",
					      "4cuda",
					      "3cub",
					      "6thrust",
					      "10cudaMalloc",
					      "13cudaHostAlloc",
					      "14cudaMallocHost",
					      "15cudaMallocAsync",
					      "15cudaMallocPitch",
					      "23cudaMallocFromPoolAsync",
					      NULL };

static bool starts_with_any(const char *text, const char *const *starts)
{
	for (; *starts; starts++)
		if (!strncmp(text, *starts, strlen(*starts)))
			return true;
	return false;
}

static bool passes_on(const char *function)
{
	if (strncmp(function, "_Z", 2) != 0)
		return starts_with_any(function, passing_functions);
	return starts_with_any(function + 2 + strspn(function + 2, "ZNKL"), passing_scopes);
}

static bool is_of_framework(const struct object *object)
{
	return interpreter_is_linked() &&
	       (strstr(object->path, "-packages/") || !strncmp(object_name(object), "adapter-", 8));
}

/* Another library may have come to lie where one was unloaded. */
static void notice_unloads(const struct object *object)
{
	static _Atomic uint64_t unloads;

	if (atomic_exchange(&unloads, object->unloads) != object->unloads)
		cache_clear();
}

/* @call is within the calling instruction, where addr2line and gdb give the right line. */
static noinline uint32_t describe_frame(uintptr_t call)
{
	char name[2 * PLACE_SIZE], function[LONGEST_FUNCTION];
	struct object object;
	struct symbol symbol;

	if (!object_find(call, &object))
		return frame_of(NAMED, place_get("(generated code)"));
	notice_unloads(&object);
	if (starts_with_any(object_name(&object), passing_files))
		return PASSES_ON;
	if (starts_with_any(object_name(&object), system_files))
		return frame_of(NAMED, NO_PLACE);
	if (is_of_framework(&object))
		return FRAMEWORK;
	if (!symbol_find(&object, call, &symbol))
		return UNNAMED;
	if (passes_on(symbol.name))
		return PASSES_ON;
	demangle(symbol.name, function, sizeof(function));
	snprintf(name, sizeof(name), "%s+%#" PRIxPTR " (%s)", function, call - symbol.start,
		 object_name(&object));
	return frame_of(NAMED, place_get(name));
}

static uint64_t key_of_address(uintptr_t address)
{
	return key_add(KEY_OF_ADDRESS, address);
}

/*
 * Whether to go on past the frame that the walk has come to. An unnamed frame may be the runtime's,
 * unless it has called cumoor itself.
 */
static always_inline bool visit(struct walk *walk)
{
	if (role_of(walk->frame) == UNNAMED && walk->unnamed < TRAIL_LENGTH)
		walk->trail[walk->unnamed++] = walk->address;
	if (role_of(walk->frame) >= (walk->depth ? NAMED : UNNAMED))
		return false;
	return ++walk->depth < MAX_DEPTH;
}

/* Where this thread's stack ends, if @stack is within it. A coroutine's is not. */
static uintptr_t stack_end(uintptr_t stack)
{
	static _Thread_local struct {
		void *start;
		size_t size;
		bool asked;
	} own;
	pthread_attr_t attributes;

	if (unlikely(!own.asked) && !pthread_getattr_np(pthread_self(), &attributes)) {
		pthread_attr_getstack(&attributes, &own.start, &own.size);
		pthread_attr_destroy(&attributes);
	}
	own.asked = true;
	return stack - (uintptr_t)own.start < own.size ? (uintptr_t)own.start + own.size : 0;
}

/* A wrong hop may land on any word of the stack. */
__attribute__((no_sanitize("address", "thread"))) static uintptr_t word_below(uintptr_t stack)
{
	return ((const uintptr_t *)stack)[-1];
}

/* False if the cache does not lead all the way. */
static bool hop(struct walk *walk)
{
	uintptr_t end = CAN_HOP ? stack_end(walk->stack) : 0;

	while (walk->frame) {
		if (!visit(walk))
			return true;
		walk->stack += number_of(walk->frame) * sizeof(uintptr_t);
		if (!number_of(walk->frame) || walk->stack >= end)
			break;
		walk->address = word_below(walk->stack);
		walk->frame = cache_get(key_of_address(walk->address));
	}
	return false;
}

static _Unwind_Reason_Code learn_frame(struct _Unwind_Context *context, void *data)
{
	uintptr_t address = _Unwind_GetIP(context), stack = _Unwind_GetCFA(context);
	struct walk *walk = data;
	uint64_t key = key_of_address(address), words = (stack - walk->stack) / sizeof(uintptr_t);

	if (!address || (!walk->frame && address != walk->address))
		return _URC_NO_REASON;
	if (walk->frame && words <= MAX_NUMBER && words != number_of(walk->frame))
		cache_put(key_of_address(walk->address), frame_of(role_of(walk->frame), words));
	walk->address = address;
	walk->stack = stack;
	walk->frame = cache_get(key) ?: cache_put(key, describe_frame(address - 1));
	return visit(walk) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/*
 * A stripped library is known by the function that it exports. A stripped program has only
 * addresses to show, and nothing says which of them are the runtime's.
 */
static noinline unsigned int describe_trail(const struct walk *walk)
{
	struct object object;
	char name[2 * PLACE_SIZE];
	int length = 0;

	if (!object_find(walk->trail[0] - 1, &object))
		return OTHER_PLACES;
	if (role_of(walk->frame) == NAMED && object_contains(&object, walk->address - 1))
		return number_of(walk->frame);
	for (size_t i = 0; i < walk->unnamed && object_contains(&object, walk->trail[i] - 1); i++)
		length += snprintf(name + length, sizeof(name) - length, "%#" PRIxPTR " ",
				   walk->trail[i] - 1 - object.base);
	snprintf(name + length, sizeof(name) - length, "(%s)", object_name(&object));
	return place_get(name);
}

static unsigned int place_of_trail(const struct walk *walk)
{
	uint64_t key = key_add(KEY_OF_TRAIL, walk->address);

	for (size_t i = 0; i < walk->unnamed; i++)
		key = key_add(key, walk->trail[i]);
	return cache_get(key) ?: cache_put(key, describe_trail(walk));
}

/* Such as the thread on which PyTorch runs a backward pass. */
static unsigned int place_of_thread(void)
{
	static _Thread_local unsigned int place;
	char thread[16] = "", name[32];

	if (likely(place))
		return place;
	prctl(PR_GET_NAME, thread);
	snprintf(name, sizeof(name), "(thread %s)", thread);
	place = place_get(name);
	return place;
}

static noinline unsigned int walk_up(uintptr_t address, uintptr_t stack, uint32_t frame)
{
	struct walk walk = { .address = address, .stack = stack, .frame = frame };

	if (!hop(&walk)) {
		walk = (struct walk){ .address = address };
		_Unwind_Backtrace(learn_frame, &walk);
	}
	if (role_of(walk.frame) == FRAMEWORK)
		return place_of_thread();
	if (walk.unnamed)
		return place_of_trail(&walk);
	return role_of(walk.frame) == NAMED ? number_of(walk.frame) : NO_PLACE;
}

unsigned int native_place(uintptr_t address, uintptr_t stack)
{
	uint32_t frame = cache_get(key_of_address(address));

	return role_of(frame) == NAMED ? number_of(frame) : walk_up(address, stack, frame);
}
