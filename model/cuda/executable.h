/* The part of the Backend that turns ops into CUDA graphs. */
#pragma once
#include "model/device.h"

Status cuda_bind(Device *device, const Op *ops, int count, void **executable);
Status cuda_launch(Device *device, void *executable);
void cuda_unbind(Device *device, void *executable);
