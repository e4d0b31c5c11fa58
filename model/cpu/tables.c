/* Ops that look rows up: the embeddings both ways, and gathering. */
#include <string.h>

#include "model/cpu/kernels.h"

void cpu_embed(const Op *op, int pieces) {
    (void)pieces;
#pragma omp parallel for
    for (int64_t row = 0; row < op->out.rows; row++) {
        int64_t place = op->embed.places.data ? larger(integers(op->embed.places)[row], 0) : row;
        int64_t id = integers(op->embed.tokens)[place];
        const float *position = floats(op->embed.position_table, place % op->embed.seq);
        float *out = floats(op->out, row);
        if (op->embed.token_table.dtype == F32)
            memcpy(out, floats(op->embed.token_table, id), op->out.cols * sizeof *out);
        for (int64_t i = 0; op->embed.token_table.dtype == I8 && i < op->out.cols; i++) {
            float value = ((const int8_t *)op->embed.token_table.data)[id * op->out.cols + i];
            out[i] = value * floats(op->embed.token_scales, 0)[id] * floats(op->embed.channel_scales, 0)[i] +
                     floats(op->embed.channel_offsets, 0)[i];
        }
        add_scaled(out, 1, position, op->out.cols);
    }
}

void cpu_embed_backward(const Op *op, int pieces) {
    (void)pieces;
    const int32_t *order = integers(op->embed_backward.order), *starts = integers(op->embed_backward.starts);
#pragma omp parallel for schedule(dynamic, 32)
    for (int64_t id = 0; id < op->out.rows; id++)
        for (int32_t i = starts[id]; i < starts[id + 1]; i++)
            add_scaled(floats(op->out, id), 1, floats(op->embed_backward.d_out, order[i]), op->out.cols);
}

void cpu_gather(const Op *op, int pieces) {
    (void)pieces;
    for (int64_t row = 0; row < op->out.rows; row++)
        memcpy(floats(op->out, row), floats(op->gather.in, larger(integers(op->gather.places)[row], 0)),
               op->out.cols * sizeof(float));
}
