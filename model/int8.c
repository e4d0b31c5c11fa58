#include "model/int8.h"

#include <stdio.h>

#include "base/memory.h"
#include "model/plan.h"

enum { PART_ALIGNMENT = 256 };

/* How much of an input channel's size moves into the weights. On GPT-2, 0.5 raises perplexity by a third. */
#define SMOOTHING 0.75F

static bool is_table(const Param *param) { return param->role == ROLE_EMBEDDING; }

bool int8_applies(const Param *param) {
    return role_is_block_matrix(param->role) || !strcmp(param->name, "wte.weight");
}

Param int8_part(const Param *param, Int8Part wanted) {
    static const char *const names[] = {"weight",       "output_scale",     "input_scale",
                                        "input_offset", "activation_scale", ""};
    int64_t outputs = is_table(param) ? param->rows : param->cols, inputs = is_table(param) ? param->cols : param->rows;
    int64_t padded = is_table(param) ? param->padded_rows : outputs;
    const int64_t bytes[] = {padded * inputs, 4 * padded, 4 * inputs, 4 * inputs, 4},
                  lengths[] = {inputs, outputs, inputs, inputs, 1, 0};
    Param part = {.role = ROLE_BIAS, .rows = 1, .cols = lengths[wanted], .padded_rows = 1};
    if (wanted == INT8_VALUES) part.role = ROLE_MATRIX, part.rows = outputs, part.padded_rows = padded;
    for (Int8Part before = 0; before < wanted; before++) part.offset += round_up(bytes[before], PART_ALIGNMENT);
    snprintf(part.name, sizeof part.name, "%.*s%s", (int)(strlen(param->name) - strlen("weight")), param->name,
             names[wanted]);
    return part;
}

/* ---- From floats ---- */

typedef struct {
    const float *weights;
    int64_t outputs, inputs, output_stride, input_stride;
} Matrix;

static float weight_at(const Matrix *matrix, int64_t output, int64_t input) {
    return matrix->weights[output * matrix->output_stride + input * matrix->input_stride];
}

/* GPT-2's last hidden state has channels near 200, which meet columns of the table that are almost constant. So the
 * table is centred and scaled by column. A block's matrix is evened out halfway, or against its inputs' peaks. */
static void scale_input(const Matrix *matrix, int64_t input, bool centred, const float *peaks, float *scale,
                        float *offset) {
    double sum = 0, squares = 0, largest = 0, count = (double)matrix->outputs;
    for (int64_t output = 0; output < matrix->outputs; output++) {
        double weight = weight_at(matrix, output, input);
        sum += weight, squares += weight * weight, largest = fmax(largest, fabs(weight));
    }
    *offset = centred ? (float)(sum / count) : 0;
    if (centred)
        *scale = (float)sqrt(fmax(squares / count - pow(sum / count, 2), 0));
    else
        *scale =
            (float)(peaks ? pow(largest, 1 - SMOOTHING) / powf(fmaxf(peaks[input], 1e-5F), SMOOTHING) : sqrt(largest));
    *scale = fmaxf(*scale, 1e-12F);
}

void int8_quantize(const Param *param, const float *weights, const float *input_peaks, void *record) {
    Param values = int8_part(param, INT8_VALUES);
    Matrix matrix = {weights, values.rows, values.cols, is_table(param) ? values.cols : 1,
                     is_table(param) ? 1 : values.rows};
    float *scales = int8_floats(param, record, INT8_INPUT_SCALE),
          *offsets = int8_floats(param, record, INT8_INPUT_OFFSET);
    float *output_scales = int8_floats(param, record, INT8_OUTPUT_SCALE);
#pragma omp parallel for
    for (int64_t input = 0; input < matrix.inputs; input++)
        scale_input(&matrix, input, is_table(param), input_peaks, &scales[input], &offsets[input]);
#pragma omp parallel for
    for (int64_t output = 0; output < matrix.outputs; output++) {
        float largest = 0;
        for (int64_t i = 0; i < matrix.inputs; i++)
            largest = fmaxf(largest, fabsf((weight_at(&matrix, output, i) - offsets[i]) / scales[i]));
        float step = output_scales[output] = largest / INT8_LIMIT;
        for (int64_t i = 0; i < matrix.inputs && step > 0; i++)
            ((int8_t *)record)[output * matrix.inputs + i] =
                to_int8((weight_at(&matrix, output, i) - offsets[i]) / scales[i] / step);
    }
}

/* ---- The pass ---- */

static const Param *param_of(const Plan *plan, const Params *params, View weight) {
    EACH (param, params->list)
        if (weight.buffer == SPACE_WEIGHTS && weight.offset == param->offset * dtype_bytes(plan->dtype)) return param;
    return NULL;
}

static View part_view(const Plan *plan, const Param *param, Int8Part which) {
    Param part = int8_part(param, which);
    int64_t offset = param->offset * dtype_bytes(plan->dtype) + part.offset;
    if (which == INT8_OUTPUT_SCALE) part.cols = int8_part(param, INT8_VALUES).padded_rows;
    return view_dense(SPACE_WEIGHTS, offset, which == INT8_VALUES ? I8 : F32, part.padded_rows, part.cols);
}

/* The head's input stays wide. Its offsets add the same to each of a row's logits, which the loss doesn't see. */
static void narrow_product(Plan *plan, const Param *param, bool activations, Op op) {
    View in = op.product.a;
    Op smooth = {OP_SMOOTH, .smooth = {in, part_view(plan, param, INT8_INPUT_SCALE)}};
    if (activations && !is_table(param))
        smooth.smooth.step = op.product.a_scale = part_view(plan, param, INT8_ACTIVATION_SCALE);
    if (is_table(param) && op.stage != STAGE_LOSS) {
        smooth.smooth.offsets = part_view(plan, param, INT8_INPUT_OFFSET);
        smooth.smooth.row_offsets = op.product.row_offsets = plan_temporary(plan, F32, in.rows, 1);
    }
    smooth.out = op.product.a = plan_temporary(plan, smooth.smooth.step.buffer ? I8 : in.dtype, in.rows, in.cols);
    op.kind = OP_PRODUCT_INT8;
    op.product.b = view_transposed(part_view(plan, param, INT8_VALUES));
    op.product.b_scale = part_view(plan, param, INT8_OUTPUT_SCALE);
    plan_append(plan, smooth);
    plan_append(plan, op);
}

void int8_narrow(Plan *plan, const Config *config, const Params *params) {
    AUTO_ARRAY Op *wide = plan->ops;
    const Param *table = &params->list[PARAM_TOKENS];
    plan->ops = NULL;
    EACH (op, wide) {
        plan->stage = op->stage, plan->block = op->block;
        if (op->kind == OP_EMBED) {
            op->embed.token_table = part_view(plan, table, INT8_VALUES);
            op->embed.token_scales = part_view(plan, table, INT8_OUTPUT_SCALE);
            op->embed.channel_scales = part_view(plan, table, INT8_INPUT_SCALE);
            op->embed.channel_offsets = part_view(plan, table, INT8_INPUT_OFFSET);
        }
        const Param *param = op->kind == OP_PRODUCT ? param_of(plan, params, op->product.b) : NULL;
        if (param)
            narrow_product(plan, param, config->quantization == QUANTIZED_ACTIVATIONS, *op);
        else
            plan_append(plan, *op);
    }
}
