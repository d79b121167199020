// SPDX-License-Identifier: MIT
#include "preload/gate/newer.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "preload/count/claim.h"
#include "preload/entry.h"
#include "preload/gate/gate.h"
#include "preload/objects.h"
#include "preload/words.h"

#define VERSION_STEP 10 /* from one minor release to the next */
#define NAME_SIZE 128
#define ADVICE "that this cumoor does not know: upgrade cumoor"

/* clang-format off */
/* They count in octal. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SPARES(X) EIGHT(X, 00) EIGHT(X, 01) EIGHT(X, 02) EIGHT(X, 03) \
		  EIGHT(X, 04) EIGHT(X, 05) EIGHT(X, 06) EIGHT(X, 07)
#define SPARE_COUNT 64

/* Such a call may also be longer than any so far, or take floating-point numbers. */
#define MORE_WORDS(W) W(q), W(r), W(s), W(t), W(u), W(v), W(w), W(x)
#define REALS(R) R(r0), R(r1), R(r2), R(r3), R(r4), R(r5), R(r6), R(r7)
/* clang-format on */
#define AS_REAL(real) double real
#define ALL_PARAMETERS PARAMETERS, MORE_WORDS(AS_PARAMETER), REALS(AS_REAL)
#define ALL_ARGUMENTS ARGUMENTS, MORE_WORDS(AS_ARGUMENT), REALS(AS_ARGUMENT)

struct newer_call {
	struct hook hook;
	CUresult (*original)(ALL_PARAMETERS);
	bool only_waits;
	char why[NAME_SIZE + 96];
};

struct search {
	int version; /* of the driver */
	__typeof__(driver.cuGetProcAddress_v2) look_up;
	size_t count;
	struct {
		const char *name;
		void *function;
	} found[SPARE_COUNT];
};

/* Constant once they are known. */
static struct newer_call calls[SPARE_COUNT];
static size_t call_count;
static atomic_bool known;

/*
 * A call whose name does not tell may begin a capture, make a context or share memory, unseen. Nor
 * is it known to be safe to repeat.
 */
static CUresult pass(const struct newer_call *call, ALL_PARAMETERS)
{
	CUresult result;

	gate_enter();
	if (call->only_waits) {
		result = WITH_FREED_ROOM(call->original(ALL_ARGUMENTS));
	} else {
		gate_condemn(call->why);
		result = call->original(ALL_ARGUMENTS);
	}
	gate_leave();
	return result;
}

#define DEFINE_SPARE(number)                                                    \
	CUresult spare_##number(ALL_PARAMETERS), pass_##number(ALL_PARAMETERS); \
	DEFINE_ENTRY("spare_" #number, "pass_" #number);                        \
                                                                                \
	__attribute__((used)) CUresult pass_##number(ALL_PARAMETERS)            \
	{                                                                       \
		volatile CUresult result = pass(&calls[number], ALL_ARGUMENTS); \
                                                                                \
		return result;                                                  \
	}

SPARES(DEFINE_SPARE)

#define NAME_SPARE(number) spare_##number,
static void *const spares[SPARE_COUNT] = { SPARES(NAME_SPARE) };

#define BEGINS_WITH(name, ...) begins_with(name, (const char *const[]){ __VA_ARGS__, NULL })

static bool begins_with(const char *name, const char *const *prefixes)
{
	while (*prefixes && strncmp(name, *prefixes, strlen(*prefixes)) != 0)
		prefixes++;
	return *prefixes;
}

static bool driver_gives(const struct search *search, const char *stem, int version,
			 const void *function)
{
	void *legacy = NULL, *per_thread = NULL;

	search->look_up(stem, &legacy, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
	search->look_up(stem, &per_thread, version, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
			NULL);
	return function == legacy || function == per_thread;
}

static bool is_newer(const struct search *search, const char *name, const void *function)
{
	int version = search->version;
	char stem[NAME_SIZE];

	snprintf(stem, sizeof(stem), "%.*s", (int)strcspn(name, "_"), name);
	if (driver_gives(search, stem, KNOWN_VERSION, function))
		return false;
	while (version > KNOWN_VERSION && !driver_gives(search, stem, version, function))
		version -= VERSION_STEP;
	return version > KNOWN_VERSION;
}

static void consider(const char *name, void *function, void *data)
{
	struct search *search = data;

	if (!BEGINS_WITH(name, "cu") || !isupper(name[2]) || BEGINS_WITH(name, HARMLESS_PREFIXES) ||
	    !is_newer(search, name, function) || hook_named(name))
		return;
	if (search->count == SPARE_COUNT) {
		gate_condemn("the NVIDIA driver has too many calls " ADVICE);
		return;
	}
	search->found[search->count].name = name;
	search->found[search->count++].function = function;
}

static void add_call(const char *name, void *function)
{
	struct newer_call *call = &calls[call_count];

	call->hook = (struct hook){ .name = name,
				    .original = (void *const *)&call->original,
				    .find = driver_find,
				    .function = spares[call_count] };
	call->original = function;
	call->only_waits = BEGINS_WITH(name, GATED_PREFIXES);
	snprintf(call->why, sizeof(call->why), "it uses %s, a call of the NVIDIA driver " ADVICE,
		 name);
	call_count++;
}

/*
 * No lock is held while the driver is asked: a thread inside the loader may come here too. So may
 * another library's wrapper, which is why none is called.
 */
static void find_calls(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	__typeof__(&cuDriverGetVersion) get_version = driver_own("cuDriverGetVersion");
	struct search search = { .look_up = driver_own("cuGetProcAddress_v2") };

	if (get_version && !get_version(&search.version) && search.version > KNOWN_VERSION)
		exports_walk(driver_object(), consider, &search);
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < search.count && !known; i++)
		add_call(search.found[i].name, search.found[i].function);
	known = true;
	pthread_mutex_unlock(&lock);
}

static size_t count_calls(void)
{
	if (!known && driver_find())
		find_calls();
	return known ? call_count : 0;
}

static const struct newer_call *call_named(const char *name)
{
	for (size_t i = count_calls(); i--;)
		if (!strcmp(calls[i].hook.name, name))
			return &calls[i];
	return NULL;
}

const struct hook *newer_named(const char *name)
{
	const struct newer_call *call = call_named(name);

	return call ? &call->hook : NULL;
}

const struct hook *newer_for(const void *function)
{
	for (size_t i = count_calls(); i--;)
		if (calls[i].original == function)
			return &calls[i].hook;
	return NULL;
}

static void check_link(const char *name)
{
	const struct newer_call *call = call_named(name);

	if (call)
		gate_condemn(call->why);
}

static void redirect_calls(void)
{
	for (size_t i = 0; i < call_count; i++)
		if (!export_redirect(driver_object(), calls[i].hook.name, calls[i].hook.function))
			gate_condemn("the NVIDIA driver has calls " ADVICE);
}

/*
 * The library has looked up the driver's calls by the time that it has memory to move. An object
 * that comes too late for the walk is bound after the redirection, and so to the gate.
 */
void newer_check_links(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static _Atomic uint64_t checked;
	uint64_t loaded;

	if (!known || !call_count)
		return;
	pthread_once(&once, redirect_calls);
	loaded = objects_loaded();
	if (checked != loaded)
		imports_walk(check_link);
	checked = loaded;
}
