/* Large buffers in host memory, and how much of that memory is free. */
#pragma once
#include <stddef.h>

#include "base/status.h"

/* Maps zeroed, page-aligned memory for a large buffer, on huge pages where the kernel has them. */
Status memory_map(size_t bytes, void **memory);
void memory_unmap(void *memory, size_t bytes);

/* Bytes that this process could still use without swapping, within its control group's limit and ulimit's. */
size_t memory_available(void);
/* Bytes of this process that are in memory now. */
size_t memory_resident(void);
