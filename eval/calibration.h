/* Turns a model's matrices into int8 and, given data, finds a scale for each one's inputs too. It runs on the CPU,
 * where it can look at an op's input before the op runs. */
#pragma once
#include "checkpoints/source.h"
#include "data/loader.h"
#include "model/model.h"

typedef struct {
    const Loader *loader; /* NULL: the weights alone */
    int rows, seq, batches;
    double momentum;
} Calibration;

/* Opens `model` as the source's, quantized. Close it even if this fails. */
Status quantize_model(Source *source, const Calibration *calibration, Model *model);
