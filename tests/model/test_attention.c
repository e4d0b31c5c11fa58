/* The CPU's tiled attention, against the definition in doubles. */
#include "base/random.h"
#include "model/cpu/kernels.h"
#include "tests/support/conformance.h"

static View filled(int64_t rows, int64_t cols, int seed, float spread) {
    View view = view_dense(SPACE_ARENA, 0, F32, rows, cols);
    view.data = memory_zeroed(rows * cols, sizeof(float));
    for (int64_t i = 0; i < rows * cols; i++) floats(view, 0)[i] = spread * (2 * random_unit(seed, i) - 1);
    return view;
}

static double exact_dot(const float *a, const float *b, int size) {
    double sum = 0;
    for (int i = 0; i < size; i++) sum += (double)a[i] * b[i];
    return sum;
}

/* Adds what one head of one query gives. `column` is the head's first. */
static void attend_exactly(const Op *op, int64_t row, int column, double *mixed, double *d_qkv) {
    View qkv = op->attention.qkv;
    int64_t width = qkv.cols / 3, first = row - row % op->attention.seq;
    int size = (int)(width / op->attention.heads);
    const float *query = floats(qkv, row) + column, *d_mixed = floats(op->attention.d_mixed, row) + column;
    AUTO_FREE double *shares = memory_zeroed(row + 1, sizeof *shares);
    double sum = 0, expected = 0;
    for (int64_t j = first; j <= row; j++)
        sum += shares[j] = exp(exact_dot(query, floats(qkv, j) + width + column, size) / sqrt(size));
    for (int64_t j = first; j <= row; j++)
        expected += (shares[j] /= sum) * exact_dot(d_mixed, floats(qkv, j) + 2 * width + column, size);
    for (int64_t j = first; j <= row; j++) {
        const float *key = floats(qkv, j) + width + column, *value = key + width;
        double d_score = shares[j] * (exact_dot(d_mixed, value, size) - expected) / sqrt(size);
        for (int i = 0; i < size; i++) {
            mixed[row * width + column + i] += shares[j] * value[i];
            d_qkv[row * qkv.cols + column + i] += d_score * key[i];
            d_qkv[j * qkv.cols + width + column + i] += d_score * query[i];
            d_qkv[j * qkv.cols + 2 * width + column + i] += shares[j] * d_mixed[i];
        }
    }
}

static void run_and_compare(Op *op, CpuKernel *kernel, const double *exact) {
    View scratch = filled((int64_t)(cpu_attention_scratch(op) / sizeof(float)), 1, 0, NAN);
    op->scratch = scratch;
    kernel(op, 4);
    free(scratch.data);
    double error = 0, norm = 1;
    for (int64_t i = 0; i < op->out.rows * op->out.cols; i++) {
        error = hypot(error, floats(op->out, 0)[i] - exact[i]);
        norm = hypot(norm, exact[i]);
    }
    assert_below(error / norm, 2e-5, op->kind == OP_ATTENTION ? "attention" : "its gradient");
}

static void check(int sequences, int seq, int heads, int size, float spread) {
    int64_t rows = (int64_t)sequences * seq, width = (int64_t)heads * size;
    View qkv = filled(rows, 3 * width, 1, spread), d_mixed = filled(rows, width, 2, 1);
    View mixed = filled(rows, width, 0, NAN), d_qkv = filled(rows, 3 * width, 0, NAN);
    View log_sums = filled((int64_t)sequences * heads, seq, 0, NAN);
    Op forward = {OP_ATTENTION, .out = mixed, .attention = {qkv, log_sums, .seq = seq, .heads = heads}};
    Op backward = {OP_ATTENTION_BACKWARD, .out = d_qkv,
                   .attention = {qkv, log_sums, mixed, d_mixed, .seq = seq, .heads = heads}};
    AUTO_FREE double *exact = memory_zeroed(4 * rows * width, sizeof *exact);
    for (int64_t row = 0; row < rows; row++)
        for (int column = 0; column < width; column += size)
            attend_exactly(&backward, row, column, exact, exact + rows * width);
    run_and_compare(&forward, cpu_attention, exact);
    run_and_compare(&backward, cpu_attention_backward, exact + rows * width);
    free(qkv.data), free(d_mixed.data), free(mixed.data), free(d_qkv.data), free(log_sums.data);
}

static void every_edge_of_a_tile_and_a_vector(void **state) {
    (void)state;
    const int lengths[] = {1, 7, 31, 32, 33, 64, 65, 97, 130}, sizes[] = {1, 5, 16, 20, 40, 64, 81};
    for (int i = 0; i < COUNT_OF(lengths); i++)
        for (int j = 0; j < COUNT_OF(sizes); j++) check(1 + i % 2, lengths[i], 1 + j % 3, sizes[j], 2);
}

static void scores_too_large_for_a_floats_exponential(void **state) {
    (void)state;
    check(1, 300, 2, 32, 9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_edge_of_a_tile_and_a_vector),
        cmocka_unit_test(scores_too_large_for_a_floats_exponential),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
