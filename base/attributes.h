/* Compiler attributes that several headers need. */
#pragma once

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
