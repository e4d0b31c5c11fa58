#include "base/memory.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>

static void *or_exit(void *memory) {
    if (memory) return memory;
    fputs("ingot: out of memory\n", stderr);
    _Exit(EXIT_FAILURE);
}

void memory_free_at(void *pointer_address) { free(*(void **)pointer_address); }

void memory_free_array_at(void *array_address) { arrfree(*(char **)array_address); }

void memory_free_strings_at(char ***strings) {
    EACH (string, *strings) free(*string);
    arrfree(*strings);
}

void memory_append(char **array, const void *bytes, size_t size) {
    if (size) memcpy(arraddnptr(*array, size), bytes, size);
}

void *memory_zeroed(size_t count, size_t size) { return or_exit(calloc(count ? count : 1, size)); }

void *memory_resized(void *memory, size_t size) { return or_exit(realloc(memory, size ? size : 1)); }

char *memory_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_exit(length < 0 ? NULL : text);
}

static void *allocate_for_json(size_t size) { return memory_resized(NULL, size); }

/* If an allocation returned NULL, Jansson would silently leave a key out of a checkpoint. */
__attribute__((constructor)) static void guard_json(void) { json_set_alloc_funcs(allocate_for_json, free); }
