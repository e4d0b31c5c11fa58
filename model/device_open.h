/* Chooses a back end and opens it. */
#pragma once
#include "model/device.h"

/* DEVICE_AUTO takes the GPU, or says in one line why it takes the CPU. */
Status device_open(DeviceKind kind, Device **device);
void device_close(Device **device);

/* The CUDA back end's libraries and their versions, or why it cannot be used. */
const char *device_cuda_versions(void);
