/* Small allocations, scope-bound clean-up and growable arrays (stb_ds: arrput, arrlen, arrfree). */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define typeof __typeof__ /* stb_ds spells it the GNU way */
#include <stb_ds.h>

#include "base/attributes.h"
#include "base/numbers.h"

/* Calls `close(&variable)` when the variable leaves its scope. */
#define AUTO(close) __attribute__((cleanup(close)))
#define AUTO_FREE AUTO(memory_free_at)
#define AUTO_ARRAY AUTO(memory_free_array_at)
#define AUTO_STRINGS AUTO(memory_free_strings_at) /* an array of allocated strings */
void memory_free_at(void *pointer_address);
void memory_free_array_at(void *array_address);
void memory_free_strings_at(char ***strings);

/* Visits a pointer to each element of a growable array. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EACH(element, array)                                                                                           \
    for (__typeof__(&*(array)) element = (array), end_##element = element ? element + arrlen(array) : element;         \
         element != end_##element; element++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Appends `size` bytes to a growable array. */
void memory_append(char **array, const void *bytes, size_t size);

/* These allocate small bookkeeping. If memory runs out, they say so and end the process with status 1.
 * Memory that grows with the user's model or data is allocated by code that returns a Status. */
__attribute__((returns_nonnull)) void *memory_zeroed(size_t count, size_t size);
__attribute__((returns_nonnull)) void *memory_resized(void *memory, size_t size);
__attribute__((returns_nonnull)) PRINTF_LIKE(1) char *memory_format(const char *format, ...);
