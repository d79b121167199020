/* SPDX-License-Identifier: MIT */
/* What the fuzz targets share. Each is linked with libFuzzer, or with replay.c in its place. */
#ifndef CUMOOR_FUZZ_TARGET_H
#define CUMOOR_FUZZ_TARGET_H

#include <cumoor.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : broken(#condition, __FILE__, __LINE__))
__attribute__((noreturn)) void broken(const char *condition, const char *file, int line);

/* It is removed at exit. */
const char *own_folder(void);

/* Write a file into that, with the folders on the way. The path is good until the next call. */
const char *put_file(const char *name, const void *bytes, size_t size);

/* The model at @path must be refused with a message that names it, or else be sound. */
void try_model(const char *path);

#endif
