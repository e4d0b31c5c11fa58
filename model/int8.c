#include "model/int8.h"

#include <stdio.h>

#include "base/memory.h"

enum { PART_ALIGNMENT = 256 };

Param int8_part(const Param *param, Int8Part wanted) {
    static const char *const names[] = {"weight",       "output_scale",     "input_scale",
                                        "input_offset", "activation_scale", ""};
    int64_t outputs = int8_is_table(param) ? param->rows : param->cols,
            inputs = int8_is_table(param) ? param->cols : param->rows;
    int64_t padded = int8_is_table(param) ? param->padded_rows : outputs;
    const int64_t bytes[] = {padded * inputs, 4 * padded, 4 * inputs, 4 * inputs, 4},
                  lengths[] = {inputs, outputs, inputs, inputs, 1, 0};
    Param part = {.role = ROLE_BIAS, .rows = 1, .cols = lengths[wanted], .padded_rows = 1};
    if (wanted == INT8_VALUES)
        part = (Param){.role = ROLE_MATRIX, .rows = outputs, .cols = inputs, .padded_rows = padded};
    for (Int8Part before = 0; before < wanted; before++) part.offset += round_up(bytes[before], PART_ALIGNMENT);
    snprintf(part.name, sizeof part.name, "%.*s%s", (int)(strlen(param->name) - strlen("weight")), param->name,
             names[wanted]);
    return part;
}

void params_make_records(Params *params, int element_bytes) {
    params->elements = 0;
    EACH (param, params->list) {
        param->offset = params->elements;
        param->record_bytes = param->quantizes ? int8_part(param, INT8_PARTS).offset : 0;
        params->elements += round_up(param->record_bytes ? (int64_t)param->record_bytes / element_bytes
                                                         : param->padded_rows * param->cols,
                                     ROLE_SPAN);
    }
}
