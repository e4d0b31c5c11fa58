/* Turns a matrix of floats into an int8 record. */
#pragma once
#include "model/int8.h"

/* Fills a zeroed record from rows x cols floats. `input_peaks`, if given, has each input channel's largest magnitude,
 * and the matrix then takes over most of their spread, so that the inputs can be quantized with one scale. */
void int8_quantize(const Param *param, const float *weights, const float *input_peaks, void *record);
