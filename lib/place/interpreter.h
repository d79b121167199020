/* SPDX-License-Identifier: MIT */
/*
 * Reading this thread's Python frames without the GIL.
 *
 * PyTorch lets go of the GIL before it allocates, and taking it back could deadlock. There is no
 * need to: a thread's frames change only while it runs Python itself, they keep their code alive,
 * and the parts of that which are read here never change.
 */
#ifndef CUMOOR_PLACE_INTERPRETER_H
#define CUMOOR_PLACE_INTERPRETER_H

#include <string.h>

#include "sys/util.h"

/* Where one release of CPython keeps things, in bytes. */
struct layout {
	const char *version;
	int thread_frame;
	int cframe_frame; /* if that leads to a _PyCFrame first; else -1 */
	int frame_previous, frame_code, frame_instruction;
	int code_file, code_name, code_first_line, code_lines;
	int code_instructions; /* 0 if a frame counts instructions, and does not point to one */
	int ascii_text, other_text;
};

/* The characters of a str, or the bytes of a bytes. */
struct characters {
	const void *data;
	size_t count, width;
};

/* Weak, so that they are NULL in a program without Python. */
extern char PyCode_Type[] __attribute__((weak));
int PyCode_Addr2Line(const void *code, int offset) __attribute__((weak));

static inline bool interpreter_is_linked(void)
{
	return PyCode_Type;
}

/* The innermost frame, or NULL. If there is one, call interpreter_leave() when done with it. */
const void *interpreter_enter(const struct layout **layout);
void interpreter_leave(void);

#define member(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

/* These lie alike in all the releases. */
#define OBJECT_TYPE 8
#define OBJECT_LENGTH 16
#define BYTES_DATA 32
#define STR_STATE 32
#define STR_WIDTH(state) ((state) >> 2 & 7)
#define STR_COMPACT (1 << 5)
#define STR_ASCII (1 << 6)

/* NULL for the frames that mark a call from C. From 3.14 on, the lowest bits are flags. */
static inline const void *frame_code(const struct layout *layout, const void *frame)
{
	const void *code = (const void *)(member(uintptr_t, frame, layout->frame_code) & ~3UL);

	return code && member(void *, code, OBJECT_TYPE) == PyCode_Type ? code : NULL;
}

/* Of the instruction that it is at, in bytes. */
static inline int frame_offset(const struct layout *layout, const void *frame, const void *code)
{
	if (!layout->code_instructions)
		return 2 * member(int, frame, layout->frame_instruction);
	return (int)(member(char *, frame, layout->frame_instruction) - (const char *)code -
		     layout->code_instructions);
}

/* One of a subclass keeps its characters elsewhere, and counts as empty. */
static inline struct characters str_characters(const struct layout *layout, const void *str)
{
	unsigned int state = member(uint8_t, str, STR_STATE);

	return (struct characters){
		(const char *)str + (state & STR_ASCII ? layout->ascii_text : layout->other_text),
		state & STR_COMPACT ? member(size_t, str, OBJECT_LENGTH) : 0,
		STR_WIDTH(state),
	};
}

static inline struct characters bytes_characters(const void *bytes)
{
	return (struct characters){ (const char *)bytes + BYTES_DATA,
				    member(size_t, bytes, OBJECT_LENGTH), 1 };
}

/* As UTF-8. If it does not fit, its end. */
void characters_encode(struct characters characters, char *text, size_t room);

#endif
