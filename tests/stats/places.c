// SPDX-License-Identifier: MIT
/* The places of native callers. tests/python/test_places.py has Python's, and the layer's. */

#include "rig/kernel.h"

#define APART static __attribute__((noinline)) void

static const char *place_of(const void *ptr)
{
	struct cumoor_block block = { .struct_size = sizeof(block) };

	OK(cumoor_block_find(ptr, &block));
	return block.place;
}

static void assert_from(const void *ptr, const char *function)
{
	const char *place = place_of(ptr);

	ck_assert_msg(!strncmp(place, function, strlen(function)) && strstr(place, "+0x") &&
			      strstr(place, " (cumoor-tests)"),
		      "%s is not in %s", place, function);
}

APART take_device(size_t size, cumoor_stream s, void **ptr)
{
	OK(cumoor_alloc(dev, size, s, ptr));
}

APART take_pinned(void **ptr)
{
	OK(cumoor_pinned_alloc_near(dev, MIB, ptr));
}

APART make_buffer(struct cumoor_buffer **buffer)
{
	OK(cumoor_buffer_create(MIB, buffer));
}

TEST(a_large_block_has_the_function_that_called_the_library)
{
	cumoor_stream s;
	void *ptr;

	start();
	s = new_stream(true);
	for (int turn = 0; turn < 3; turn++) {
		struct cumoor_access access = { .mode = CUMOOR_OVERWRITE };

		take_device(MIB, s, &ptr);
		assert_from(ptr, "take_device");
		release(ptr, s);
		take_device(MIB - 1, s, &ptr);
		ck_assert_str_eq(place_of(ptr), "");
		take_pinned(&ptr);
		assert_from(ptr, "take_pinned");
		make_buffer(&access.buffer);
		OK(cumoor_acquire(dev, &access, 1, s));
		assert_from(access.ptr, "make_buffer");
		OK(cumoor_release(dev, &access, 1, s));
		cumoor_buffer_unref(access.buffer);
	}
}

/* A function with this symbol, which gives the place of its own call. */
#define FUNCTION(name, symbol)                                               \
	static void name(const char **place) __asm__(symbol);                \
	static __attribute__((noinline, used)) void name(const char **place) \
	{                                                                    \
		*place = cumoor_place_get();                                 \
	}

FUNCTION(file_scope, "_ZL9make_gridv")
FUNCTION(of_template, "_ZNK3sim4GridISt6vectorIfSaIfEELi3EE4growILb1EEEv5Shape")
FUNCTION(anonymous, "_ZN12_GLOBAL__N_16hiddenEv")
FUNCTION(lambda, "_ZZ5solvevENKUlvE_clEv")
FUNCTION(cut_short, "_ZN3sim99ab")
FUNCTION(of_thrust, "_ZN6thrust8cuda_cub6mallocEm")

TEST(mangled_names_are_made_plain_and_containers_are_passed_over)
{
	const struct {
		void (*function)(const char **place);
		const char *name;
	} cases[] = {
		{ file_scope, "make_grid+" }, { of_template, "sim::Grid::grow+" },
		{ anonymous, "hidden+" },     { lambda, "solve+" },
		{ cut_short, "sim::ab+" },    { of_thrust, "mangled_names_are" },
	};
	const char *place;

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		cases[i].function(&place);
		ck_assert_msg(!strncmp(place, cases[i].name, strlen(cases[i].name)), "%s", place);
	}
}

TEST(a_thread_can_be_given_a_place)
{
	void *ptr;

	start();
	OK(cumoor_place_set("model.jl:7"));
	ck_assert_str_eq(cumoor_place_get(), "model.jl:7");
	ck_assert_str_eq(place_of(alloc(MIB, NULL)), "model.jl:7");
	OK(cumoor_place_set(NULL));
	take_device(MIB, NULL, &ptr);
	assert_from(ptr, "take_device");
}
