/* SPDX-License-Identifier: MIT */
/*
 * The plain name of a C++ function. The C++ library's demangler cannot serve: nvcc mangles names in
 * programs that never load it.
 */
#ifndef CUMOOR_PLACE_DEMANGLE_H
#define CUMOOR_PLACE_DEMANGLE_H

#include <stddef.h>

/*
 * "sim::Grid::grow" for the symbol of `void sim::Grid<float>::grow<3>(int) const`. An operator gets
 * the name of its class, and a lambda that of its function. Any other @symbol is copied.
 */
void demangle(const char *symbol, char *name, size_t room);

#endif
