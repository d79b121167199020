// SPDX-License-Identifier: MIT
#include "place/interpreter.h"

#include <pthread.h>

#include "sys/process.h"

#define weak __attribute__((weak))
#define METH_NOARGS 4

struct method {
	const char *name;
	void *(*function)(void *self, void *unused);
	int flags;
	const char *help;
};

/* From Python's stable ABI. These four need no GIL. */
weak int Py_IsInitialized(void);
weak const char *Py_GetVersion(void);
weak void *PyGILState_GetThisThreadState(void);
weak int Py_AddPendingCall(int (*function)(void *data), void *data);

weak void *PyImport_ImportModule(const char *name);
weak void *PyCFunction_NewEx(struct method *method, void *self, void *module);
weak void *PyObject_CallMethod(void *object, const char *name, const char *format, ...);
weak void *PyBool_FromLong(long value);
weak void Py_DecRef(void *object);
weak void PyErr_Clear(void);

/* tests/python/places/python_layout.c prints a row. Builds without a GIL have other layouts. */
static const struct layout layouts[] = {
	{ "3.10.", 24, -1, 24, 32, 96, 104, 112, 40, 120, 0, 48, 72 },
	{ "3.11.", 56, 8, 48, 32, 56, 112, 120, 72, 136, 184, 48, 72 },
	{ "3.12.", 56, 0, 8, 0, 56, 112, 120, 68, 136, 192, 40, 56 },
	{ "3.13.", 72, -1, 8, 0, 56, 112, 120, 68, 136, 200, 40, 56 },
	{ "3.14.", 72, -1, 8, 0, 56, 112, 120, 68, 136, 208, 40, 56 },
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const struct layout *_Atomic readable; /* NULL for an unknown release, and at the end */
static atomic_uint readers;

/*
 * After its exit handlers, Python frees the frames of daemon threads that are still running. Both
 * sides store and then load in sequential order, so either this sees a reader or the reader this.
 */
static void *stop_reading(void *self, void *unused)
{
	readable = NULL;
	while (readers && !(process_flags & PROCESS_FORKED))
		sleep_ns(10 * NS_PER_US);
	return PyBool_FromLong(true);
}

/* The main thread runs this with the GIL, at the latest just before the exit handlers. */
static int register_for_exit(void *unused)
{
	static struct method method = { "cumoor_stop_reading", stop_reading, METH_NOARGS, NULL };
	void *module = PyImport_ImportModule("atexit");
	void *handler = module ? PyCFunction_NewEx(&method, NULL, NULL) : NULL;

	Py_DecRef(handler ? PyObject_CallMethod(module, "register", "O", handler) : NULL);
	Py_DecRef(handler);
	Py_DecRef(module);
	PyErr_Clear();
	return 0;
}

static void start(void)
{
	const char *version = Py_GetVersion();

	if (strstr(version, "free-threading"))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
		if (!strncmp(version, layouts[i].version, strlen(layouts[i].version)))
			readable = &layouts[i];
	if (readable && Py_AddPendingCall(register_for_exit, NULL))
		readable = NULL;
}

static const void *innermost_frame(const struct layout *layout, const void *thread)
{
	const void *frame = member(void *, thread, layout->thread_frame);

	return layout->cframe_frame < 0 ? frame : member(void *, frame, layout->cframe_frame);
}

const void *interpreter_enter(const struct layout **layout)
{
	const void *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL, *frame;

	if (!thread)
		return NULL;
	pthread_once(&once, start);
	readers++;
	*layout = readable;
	frame = *layout ? innermost_frame(*layout, thread) : NULL;
	if (!frame)
		interpreter_leave();
	return frame;
}

void interpreter_leave(void)
{
	readers--;
}

static uint32_t character_at(struct characters characters, size_t i)
{
	if (characters.width == 4)
		return ((const uint32_t *)characters.data)[i];
	if (characters.width == 2)
		return ((const uint16_t *)characters.data)[i];
	return ((const uint8_t *)characters.data)[i];
}

/* From the last character backwards. */
void characters_encode(struct characters characters, char *text, size_t room)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	char *at = text + room - 1;

	*at = '\0';
	for (size_t i = characters.count; i-- && at - text >= 4;) {
		uint32_t code = character_at(characters, i);
		size_t more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

		for (size_t n = 0; n < more; n++, code >>= 6)
			*--at = (char)(0x80 | (code & 0x3f));
		*--at = (char)(leads[more] | code);
	}
	memmove(text, at, text + room - at);
}
