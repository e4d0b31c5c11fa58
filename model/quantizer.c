#include "model/quantizer.h"

#include "base/memory.h"
#include "model/formulas.h"

enum { STRIP = 128 /* inputs */, LINES = 16 /* outputs */ };

/* How much of an input channel's size moves into the weights. On GPT-2, 0.5 raises perplexity by a third. */
#define SMOOTHING 0.75F
#define LEAST_SCALE 1e-12F

/* The table lies an output to a row, and a block's matrix an input to a row. */
typedef struct {
    const float *weights;
    int64_t outputs, inputs;
    float *input_scales, *input_offsets, *output_scales;
    int8_t *values;
} Matrix;

VECTORISED float largest_magnitude(const float *values, int64_t count) {
    float largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    return largest;
}

/* GPT-2's last hidden state has channels near 200, which meet columns of the table that are almost constant. So the
 * table is centred and scaled by column. */
VECTORISED void centre_inputs(const Matrix *table, int64_t first) {
    double sums[STRIP] = {0}, squares[STRIP] = {0}, outputs = (double)table->outputs;
    int64_t count = smaller(STRIP, table->inputs - first);
    for (int64_t output = 0; output < table->outputs; output++)
        for (int64_t i = 0; i < count; i++) {
            double weight = table->weights[output * table->inputs + first + i];
            sums[i] += weight;
            squares[i] += weight * weight;
        }
    for (int64_t i = 0; i < count; i++) {
        table->input_offsets[first + i] = (float)(sums[i] / outputs);
        table->input_scales[first + i] =
            fmaxf((float)sqrt(fmax(squares[i] / outputs - pow(sums[i] / outputs, 2), 0)), LEAST_SCALE);
    }
}

/* A block's matrix is evened out halfway, or against its inputs' peaks. */
static void even_inputs(const Matrix *matrix, int64_t first, const float *peaks) {
    for (int64_t input = first; input < smaller(first + STRIP, matrix->inputs); input++) {
        double largest = largest_magnitude(matrix->weights + input * matrix->outputs, matrix->outputs);
        double scale =
            peaks ? pow(largest, 1 - SMOOTHING) / powf(fmaxf(peaks[input], 1e-5F), SMOOTHING) : sqrt(largest);
        matrix->input_scales[input] = fmaxf((float)scale, LEAST_SCALE);
    }
}

/* `line` has the output's weights, and is overwritten. */
VECTORISED void quantize_output(const Matrix *matrix, int64_t output, float *restrict line) {
    int64_t inputs = matrix->inputs;
    for (int64_t i = 0; i < inputs; i++) line[i] = (line[i] - matrix->input_offsets[i]) / matrix->input_scales[i];
    float step = matrix->output_scales[output] = largest_magnitude(line, inputs) / INT8_LIMIT;
    int8_t *restrict values = matrix->values + output * inputs;
    for (int64_t i = 0; step > 0 && i < inputs; i++) values[i] = to_int8(line[i] / step);
}

static void quantize_outputs(const Matrix *matrix, int64_t first, bool lies_by_output) {
    int64_t count = smaller(LINES, matrix->outputs - first), inputs = matrix->inputs,
            apart = inputs + LINES; /* in other cache sets */
    AUTO_FREE float *lines = memory_resized(NULL, count * apart * sizeof *lines);
    for (int64_t i = 0; lies_by_output && i < count; i++)
        memcpy(lines + i * apart, matrix->weights + (first + i) * inputs, inputs * sizeof *lines);
    for (int64_t input = 0; !lies_by_output && input < inputs; input++)
        for (int64_t i = 0; i < count; i++)
            lines[i * apart + input] = matrix->weights[input * matrix->outputs + first + i];
    for (int64_t i = 0; i < count; i++) quantize_output(matrix, first + i, lines + i * apart);
}

void int8_quantize(const Param *param, const float *weights, const float *input_peaks, void *record) {
    Param values = int8_part(param, INT8_VALUES);
    Matrix matrix = {.weights = weights,
                     .outputs = values.rows,
                     .inputs = values.cols,
                     .input_scales = int8_floats(param, record, INT8_INPUT_SCALE),
                     .input_offsets = int8_floats(param, record, INT8_INPUT_OFFSET),
                     .output_scales = int8_floats(param, record, INT8_OUTPUT_SCALE),
                     .values = record};
#pragma omp parallel for
    for (int64_t first = 0; first < matrix.inputs; first += STRIP)
        int8_is_table(param) ? centre_inputs(&matrix, first) : even_inputs(&matrix, first, input_peaks);
#pragma omp parallel for
    for (int64_t first = 0; first < matrix.outputs; first += LINES)
        quantize_outputs(&matrix, first, int8_is_table(param));
}
