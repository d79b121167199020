// SPDX-License-Identifier: MIT
/* Prints the row of lib/place/interpreter.c's table for the Python whose headers it is built with.
 */

#define Py_BUILD_CORE
#include <Python.h>
#include <stddef.h>

#if PY_MINOR_VERSION == 10
#include <frameobject.h>
#define FRAMES offsetof(PyThreadState, frame), SIZE_MAX
#define FRAME(member) offsetof(PyFrameObject, member)
#define IN_FRAME FRAME(f_back), FRAME(f_code), FRAME(f_lasti)
#define INSTRUCTIONS (size_t)0
#elif PY_MINOR_VERSION <= 12
#include <internal/pycore_frame.h>
#define FRAMES offsetof(PyThreadState, cframe), offsetof(_PyCFrame, current_frame)
#define IN_FRAME FRAME(previous), FRAME(f_code), FRAME(prev_instr)
#else
#include <internal/pycore_frame.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#define FRAMES offsetof(PyThreadState, current_frame), SIZE_MAX
#define IN_FRAME FRAME(previous), FRAME(f_executable), FRAME(instr_ptr)
#endif

#define CODE(member) offsetof(PyCodeObject, member)
#ifndef FRAME
#define FRAME(member) offsetof(_PyInterpreterFrame, member)
#define INSTRUCTIONS CODE(co_code_adaptive)
#endif

int main(void)
{
	size_t row[] = { FRAMES,
			 IN_FRAME,
			 CODE(co_filename),
			 CODE(co_name),
			 CODE(co_firstlineno),
			 CODE(co_linetable),
			 INSTRUCTIONS,
			 sizeof(PyASCIIObject),
			 sizeof(PyCompactUnicodeObject) };

	printf("{ \"3.%d.\"", PY_MINOR_VERSION);
	for (size_t i = 0; i < sizeof(row) / sizeof(*row); i++)
		printf(", %zd", (ssize_t)row[i]);
	puts(" },");
	return 0;
}
