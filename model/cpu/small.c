#include "model/cpu/small.h"

#include "model/cpu/kernels.h"

enum { CORNER_ROWS = 8, SQUARE = 8 };

/* out (rows, vectors x LANES) [+]= a b, with the sums in registers. b and out have rows n apart. */
EVERYWHERE void multiply_corner(int rows, int vectors, int64_t n, int64_t k, Strided a, const float *b, bool add,
                                float *out) {
    float sums[CORNER_ROWS][2][LANES];
    UNROLLED (row, rows)
        UNROLLED (i, vectors)
            EACH_LANE (lane, LANES) sums[row][i][lane] = 0;
    for (int64_t at = 0; at < k; at++)
        UNROLLED (row, rows) {
            float factor = a.values[row * a.row_stride + at * a.col_stride];
            UNROLLED (i, vectors)
                EACH_LANE (lane, LANES) sums[row][i][lane] += factor * b[at * n + i * LANES + lane];
        }
    UNROLLED (row, rows)
        UNROLLED (i, vectors) {
            float *to = out + row * n + i * LANES;
            EACH_LANE (lane, LANES) to[lane] = (add ? to[lane] : 0) + sums[row][i][lane];
        }
}

EVERYWHERE void multiply(int64_t m, int64_t n, int64_t k, Strided a, const float *b, bool add, float *out) {
    bool roomy = __builtin_cpu_supports("avx512f"); /* AVX2's registers hold a quarter as much; the sums are alike */
    for (int64_t row = 0; row < m; row += roomy ? CORNER_ROWS : CORNER_ROWS / 2) {
        Strided rows = {
            .values = a.values + row * a.row_stride, .row_stride = a.row_stride, .col_stride = a.col_stride};
        int64_t col = 0;
        for (; roomy && col + 2 * LANES <= n; col += 2 * LANES)
            multiply_corner(CORNER_ROWS, 2, n, k, rows, b + col, add, out + row * n + col);
        for (; col < n; col += LANES)
            roomy ? multiply_corner(CORNER_ROWS, 1, n, k, rows, b + col, add, out + row * n + col)
                  : multiply_corner(CORNER_ROWS / 2, 1, n, k, rows, b + col, add, out + row * n + col);
    }
}

VECTORISED_EXPORT void small_multiply(int64_t m, int64_t n, int64_t k, Strided a, const float *b, float *out) {
    multiply(m, n, k, a, b, false, out);
}

VECTORISED_EXPORT void small_multiply_add(int64_t m, int64_t n, int64_t k, Strided a, const float *b, float *out) {
    multiply(m, n, k, a, b, true, out);
}

typedef float Line __attribute__((vector_size(SQUARE * sizeof(float)), aligned(4), may_alias));
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else /* GCC has that from 12 on only */
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(sizeof(Line))))){__VA_ARGS__})
#endif

/* Three perfect shuffles transpose a square of eight lines. */
VECTORISED_EXPORT void small_transpose(int64_t rows, int64_t cols, const float *in, float *out) {
    for (int64_t row = 0; row < rows; row += SQUARE)
        for (int64_t col = 0; col < cols; col += SQUARE) {
            Line lines[4][SQUARE];
            UNROLLED (i, SQUARE) lines[0][i] = *(const Line *)(in + (row + i) * cols + col);
            UNROLLED (round, 3)
                UNROLLED (i, SQUARE / 2) {
                    Line upper = lines[round][i], lower = lines[round][i + SQUARE / 2];
                    lines[round + 1][2 * i] = SHUFFLE(upper, lower, 0, 8, 1, 9, 2, 10, 3, 11);
                    lines[round + 1][2 * i + 1] = SHUFFLE(upper, lower, 4, 12, 5, 13, 6, 14, 7, 15);
                }
            UNROLLED (i, SQUARE) *(Line *)(out + (col + i) * rows + row) = lines[3][i];
        }
}
