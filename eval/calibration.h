/* Quantizes a model's matrices to int8 and, given data, calibrates a scale for each one's input activations. It runs
 * on the CPU, where it can look at an op's input before the op runs. */
#pragma once
#include "checkpoints/source.h"
#include "data/loader.h"
#include "model/model.h"

typedef struct {
    const Loader *loader; /* NULL to quantize only the weights */
    int rows, seq, batches;
    double momentum;
} Calibration;

/* Opens `model` as a quantized copy of the source's model. Close it even if this fails. */
Status quantize_model(Source *source, const Calibration *calibration, Model *model);
