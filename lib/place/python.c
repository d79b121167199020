// SPDX-License-Identifier: MIT
#include "place/python.h"

#include <stdio.h>

#include "place/cache.h"
#include "place/interpreter.h"
#include "place/names.h"

#define MAX_DEPTH 256
#define PATH_ROOM 1024
#define NAME_ROOM 80
#define LINES_HASHED 64 /* bytes of a table of lines */

/* Whose a file is. The innermost frame of the highest rank gives the place. */
enum rank {
	FRAMEWORK = 1, /* Python's own, a framework's or cumoor's */
	STARTER,       /* `python -c`, or the script that pip writes for a command */
	PACKAGE,       /* anything else that is installed */
	USER,
};

/* The first that occurs in a path decides. */
static const struct {
	const char *part;
	enum rank rank;
} parts[] = {
	{ "-packages/torch/", FRAMEWORK }, { "-packages/cupy", FRAMEWORK },
	{ "-packages/numba", FRAMEWORK },  { "-packages/jax", FRAMEWORK },
	{ "/torchinductor_", FRAMEWORK },  { "/cumoor/_", FRAMEWORK },
	{ "/cumoor/torch/", FRAMEWORK },   { "/cumoor/cupy/", FRAMEWORK },
	{ "/cumoor/numba/", FRAMEWORK },   { "/site-packages/", PACKAGE },
	{ "/dist-packages/", PACKAGE },	   { "/lib/python3", FRAMEWORK },
	{ "/lib64/python3", FRAMEWORK },   { "<stdin>", USER },
	{ "python-input-", USER },	   { "<string>", STARTER },
};

static noinline enum rank rank_path(struct characters file)
{
	char path[PATH_ROOM];
	const char *name;

	characters_encode(file, path, sizeof(path));
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (strstr(path, parts[i].part))
			return parts[i].rank;
	if (*path == '<') /* generated, or frozen */
		return FRAMEWORK;
	name = strstr(path, "/bin/");
	return name && !strpbrk(name + strlen("/bin/"), "/.") ? STARTER : USER;
}

/* The last word of @size bytes, which have at least a word of their object before them. */
static uint64_t last_word(const void *data, size_t size)
{
	uint64_t word;

	memcpy(&word, (const char *)data + size - sizeof(word), sizeof(word));
	return word;
}

static uint64_t key_add_characters(uint64_t key, struct characters characters)
{
	size_t size = characters.count * characters.width;

	for (size_t end = sizeof(uint64_t); end < size; end += sizeof(uint64_t))
		key = key_add(key, last_word(characters.data, end));
	return key_add(key + size, last_word(characters.data, size));
}

/* Another str may come to have the same address, but hardly also the same length and ending. */
static enum rank rank_of(const struct layout *layout, const void *str)
{
	struct characters file = str_characters(layout, str);
	uint64_t key = key_add(key_add(KEY_OF_FILE + file.count, (uintptr_t)str),
			       last_word(file.data, file.count * file.width));

	return cache_get(key) ?: cache_put(key, rank_path(file));
}

static const void *choose_frame(const struct layout *layout, const void *frame)
{
	const void *chosen = NULL, *last_file = NULL;
	enum rank best = 0, rank;

	for (int depth = 0; frame && best < USER && depth < MAX_DEPTH; depth++) {
		const void *code = frame_code(layout, frame);

		if (code && member(void *, code, layout->code_file) != last_file) {
			last_file = member(void *, code, layout->code_file);
			rank = rank_of(layout, last_file);
			chosen = rank > best ? frame : chosen;
			best = rank > best ? rank : best;
		}
		frame = member(void *, frame, layout->frame_previous);
	}
	return chosen;
}

static noinline unsigned int describe(struct characters file, struct characters function, int line)
{
	char path[PATH_ROOM], name[NAME_ROOM], text[PATH_ROOM + 2 * NAME_ROOM];

	characters_encode(file, path, sizeof(path));
	characters_encode(function, name, sizeof(name));
	snprintf(text, sizeof(text), "%s:%d (%s)", path, line, name);
	return place_get(text);
}

/* Code that exec() has run leaves its address to the next, so the key is made of what it holds. */
static unsigned int place_of_frame(const struct layout *layout, const void *frame)
{
	const void *code = frame_code(layout, frame);
	struct characters file = str_characters(layout, member(void *, code, layout->code_file));
	struct characters name = str_characters(layout, member(void *, code, layout->code_name));
	struct characters lines = bytes_characters(member(void *, code, layout->code_lines));
	uint64_t first_line = member(uint32_t, code, layout->code_first_line);
	int offset = frame_offset(layout, frame, code);
	uint64_t key =
		key_add(KEY_OF_INSTRUCTION + lines.count, first_line << 32 | (uint32_t)offset);

	lines.count = min_u64(lines.count, LINES_HASHED);
	key = key_add_characters(key_add_characters(key_add_characters(key, file), name), lines);
	return cache_get(key)
		       ?: cache_put(key, describe(file, name, PyCode_Addr2Line(code, offset)));
}

unsigned int python_place(void)
{
	const struct layout *layout;
	const void *frame = interpreter_enter(&layout);
	unsigned int place;

	if (!frame)
		return NO_PLACE;
	frame = choose_frame(layout, frame);
	place = frame ? place_of_frame(layout, frame) : NO_PLACE;
	interpreter_leave();
	return place;
}
