/* A matrix in int8, kept as one record: a row for each output channel, and the scales that give its values back.
 *
 *     weight[input][output] = values[output][input] x output_scale[output] x input_scale[input] + input_offset[input]
 *
 * The input's scale and offset take outlier channels out of the int8 range's way; only the token table has offsets. */
#pragma once
#include "model/params.h"

typedef enum {
    INT8_VALUES,
    INT8_OUTPUT_SCALE,
    INT8_INPUT_SCALE,
    INT8_INPUT_OFFSET,
    INT8_ACTIVATION_SCALE,
    INT8_PARTS
} Int8Part;

enum { INT8_LIMIT = 127 };

static inline bool int8_is_table(const Param *param) { return param->role == ROLE_EMBEDDING; }

/* Lays a quantized model's table out again, with records, for elements of this size. */
void params_make_records(Params *params, int element_bytes);

/* A part as a tensor of its own, whose offset counts bytes from the record's start. The values are int8, and the rest
 * fp32. INT8_PARTS gives the record's end. */
Param int8_part(const Param *param, Int8Part part);
static inline float *int8_floats(const Param *param, void *record, Int8Part part) {
    return (float *)((char *)record + int8_part(param, part).offset);
}
