/* Attention of one new token a row over its slot of the cache. */
#include <omp.h>
#include <string.h>

#include "model/cpu/kernels.h"

enum { MOST_HEADS = 64 }; /* that a thread takes at once */

static int64_t score_floats(const Op *op) {
    return smaller(op->attention.heads, MOST_HEADS) * round_up(op->attention.seq, LANES);
}

size_t cpu_cached_attention_scratch(const Op *op) { return omp_get_max_threads() * score_floats(op) * sizeof(float); }

/* One row's heads [first, end) together, which reads each cached row as one run. */
VECTORISED void attend_to_cache(const Op *op, int64_t row, int first, int end, float *scores) {
    int64_t width = op->out.cols, size = width / op->attention.heads, place = integers(op->attention.places)[row];
    int64_t length = place == NO_PLACE ? 0 : place % op->attention.seq + 1;
    const float *query = floats(op->attention.qkv, row), scale = 1 / sqrtf((float)size);
    float *out = floats(op->out, row);
    memset(out + first * size, 0, (end - first) * size * sizeof *out);
    for (int64_t j = 0; j < length; j++) {
        const float *key = floats(op->attention.cache, place + 1 - length + j);
        for (int head = first; head < end; head++)
            scores[(head - first) * length + j] = scale * dot(query + head * size, key + head * size, size);
    }
    for (float *line = scores; line < scores + (end - first) * length; line += length)
        scale_by(line, 1 / exponentiate(line, length, largest_of(line, length)), length);
    for (int64_t j = 0; j < length; j++) {
        const float *value = floats(op->attention.cache, place + 1 - length + j) + width;
        for (int head = first; head < end; head++)
            add_scaled(out + head * size, scores[(head - first) * length + j], value + head * size, size);
    }
}

void cpu_cached_attention(const Op *op, int pieces) {
    int64_t width = op->out.cols;
    const int32_t *places = integers(op->attention.places);
    for (int64_t row = 0; row < op->out.rows; row++)
        if (places[row] != NO_PLACE)
            memcpy(floats(op->attention.cache, places[row]), floats(op->attention.qkv, row) + width,
                   2 * width * sizeof(float));

    int group = (int)smaller(divide_up(op->attention.heads, divide_up(pieces, op->out.rows)), MOST_HEADS);
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int64_t row = 0; row < op->out.rows; row++)
        for (int head = 0; head < op->attention.heads; head += group)
            attend_to_cache(op, row, head, (int)smaller(head + group, op->attention.heads),
                            (float *)op->scratch.data + omp_get_thread_num() * score_floats(op));
}
