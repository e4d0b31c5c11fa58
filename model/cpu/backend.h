/* The CPU back end: fp32, oneDNN's matmuls, OpenMP. */
#pragma once
#include "model/device.h"

Device *cpu_open(void);
const char *cpu_versions(void);
