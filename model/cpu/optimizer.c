#include <string.h>

#include "model/cpu/kernels.h"

enum { PARTS = 256 }; /* of a flat vector */

/* The part's first span of ROLE_SPAN elements. */
static int64_t part_start(View flat, int part) { return flat.cols / ROLE_SPAN * part / PARTS; }

VECTORISED double sum_of_squares(const float *values, int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += (double)(values[i] * values[i]);
    return sum;
}

void cpu_grad_norm(const Op *op, int pieces) {
    (void)pieces;
    View gradients = op->grad_norm.gradients;
    double parts[PARTS], total = 0;
#pragma omp parallel for
    for (int part = 0; part < PARTS; part++) {
        int64_t first = part_start(gradients, part), spans = part_start(gradients, part + 1) - first;
        parts[part] = sum_of_squares(floats(gradients, 0) + first * ROLE_SPAN, spans * ROLE_SPAN);
    }
    for (int part = 0; part < PARTS; part++) total += parts[part];
    ((UpdateState *)op->grad_norm.state.data)->squared_norm = total;
}

void cpu_clip(const Op *op, int pieces) {
    (void)pieces;
    update_clip(op->clip.state.data, op->clip.settings.data);
}

VECTORISED void momentum_matrix(const Op *op, int64_t batch) {
    const UpdateState *state = op->momentum.state.data;
    float momentum = ((const UpdateSettings *)op->momentum.settings.data)->muon_momentum, scale = state->gradient_scale;
    float *ahead = floats(op->out, 0) + batch * op->out.batch_stride;
    int64_t cols = op->out.cols, count = op->out.rows * cols;
    for (int64_t row = 0; row < op->out.rows; row++) {
        const float *gradient = floats(op->momentum.gradient, row) + batch * op->momentum.gradient.batch_stride;
        float *mean = floats(op->momentum.mean, row) + batch * op->momentum.mean.batch_stride;
#pragma omp simd
        for (int64_t i = 0; i < cols; i++) {
            mean[i] = momentum_blend(gradient[i] * scale, mean[i], momentum);
            ahead[row * cols + i] = momentum_blend(gradient[i] * scale, mean[i], momentum);
        }
    }
    scale_by(ahead, to_unit_norm((float)sum_of_squares(ahead, count)), count);
}

void cpu_momentum(const Op *op, int pieces) {
    (void)pieces;
    if (((const UpdateState *)op->momentum.state.data)->skipped) return;
#pragma omp parallel for
    for (int64_t batch = 0; batch < op->momentum.batch; batch++) momentum_matrix(op, batch);
}

VECTORISED void update_spans(const Op *op, int64_t first, int64_t end) {
    const UpdateSettings *settings = op->update.settings.data;
    const UpdateState state = *(const UpdateState *)op->update.state.data;
    float *weights = op->out.data, *gradients = op->update.gradients.data, *mean = op->update.mean.data,
          *square = op->update.square.data;
    const float *directions = op->update.directions.data;
    for (int64_t span = first; span < end; span++) {
        int role = ((const uint8_t *)op->update.roles.data)[span];
        float rate = settings->rates[role], decay = settings->decays[role];
        int64_t start = span * ROLE_SPAN;
        if (!state.skipped && directions && role_is_block_matrix(role)) {
#pragma omp simd
            for (int64_t i = start; i < start + ROLE_SPAN; i++)
                weights[i] = weight_after_step(weights[i], directions[i], rate, decay);
        } else if (!state.skipped) {
#pragma omp simd
            for (int64_t i = start; i < start + ROLE_SPAN; i++)
                weights[i] = weight_after_step(weights[i], adam_direction(gradients[i], &mean[i], &square[i], &state),
                                               rate, decay);
        }
        for (int64_t i = start; i < start + ROLE_SPAN; i++) gradients[i] = 0;
    }
}

void cpu_update(const Op *op, int pieces) {
    (void)pieces;
#pragma omp parallel for
    for (int part = 0; part < PARTS; part++) update_spans(op, part_start(op->out, part), part_start(op->out, part + 1));
}
