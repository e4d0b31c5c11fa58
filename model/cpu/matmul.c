/* Matmuls, cut into tiles that each get their bias, addend and GELU while they are still in the cache. */
#include <dnnl.h>
#include <string.h>

#include "model/cpu/kernels.h"

enum { TILE_COLS = 768, SMALLEST_TILE = 32, STREAMS = 4, LINES = 8, PREFETCH_FLOATS = 256, MOST_PARTS = 32 };

void cpu_multiply(int64_t m, int64_t n, int64_t k, float alpha, Operand a, Operand b, float beta, float *out,
                  int64_t out_leading) {
    cpu_note_library_status(dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, alpha, a.values,
                                       a.leading, b.values, b.leading, beta, out, out_leading));
}

/* sums (rows, n) += a b for `count` of b's rows, whose indices are in `at`. */
EVERYWHERE void add_lines(int rows, int64_t n, Operand a, Operand b, const int64_t *at, int count,
                          float *restrict sums) {
    float factors[ROW_BLOCK][LINES];
    UNROLLED (row, rows)
        UNROLLED (i, count) factors[row][i] = a.values[row * a.leading + at[i]];
    for (int64_t col = 0; col < n; col += LANES) {
        if (count > STREAMS)
            UNROLLED (i, count) __builtin_prefetch(b.values + at[i] * b.leading + col + PREFETCH_FLOATS);
        EACH_LANE (lane, LANES) {
            UNROLLED (row, rows) {
                float sum = sums[row * n + col + lane];
                UNROLLED (i, count) sum += factors[row][i] * b.values[at[i] * b.leading + col + lane];
                sums[row * n + col + lane] = sum;
            }
        }
    }
}

static inline Operand rows_from(Operand a, int64_t row) {
    return (Operand){.values = a.values + row * a.leading, .leading = a.leading, .transposed = false};
}

/* sums (m, n) = a b. Memory is read fastest as a few long runs left to the hardware's prefetcher, which is all that one
 * row needs. More rows take more lines at once, to store their sums less often. Both add in the same order. */
VECTORISED void multiply_few_rows(int64_t m, int64_t n, int64_t k, Operand a, Operand b, float *restrict sums) {
    int64_t apart = k / STREAMS;
    memset(sums, 0, m * n * sizeof *sums);
    for (int64_t first = 0; first < apart; first += m == 1 ? 1 : LINES / STREAMS) {
        int64_t at[LINES];
        for (int i = 0; i < LINES; i++) at[i] = i % STREAMS * apart + first + i / STREAMS;
        if (m == 1)
            add_lines(1, n, a, b, at, STREAMS, sums);
        else
            IN_ROW_BLOCKS(row, rows, m, add_lines(rows, n, rows_from(a, row), b, at, LINES, sums + row * n));
    }
}

/* out (rows, STREAMS) += a b, for a b that is stored by columns. */
EVERYWHERE void add_columns(int rows, int64_t k, Operand a, Operand b, float *out, int64_t out_leading) {
    float sums[ROW_BLOCK][STREAMS][LANES];
    UNROLLED (row, rows)
        UNROLLED (i, STREAMS)
            EACH_LANE (lane, LANES) sums[row][i][lane] = 0;
    for (int64_t at = 0; at < k; at += LANES)
        UNROLLED (i, STREAMS) {
            if (rows > 1) __builtin_prefetch(b.values + (2 * STREAMS + i) * b.leading + at, 0, 2);
            EACH_LANE (lane, LANES)
                UNROLLED (row, rows)
                    sums[row][i][lane] += a.values[row * a.leading + at + lane] * b.values[i * b.leading + at + lane];
        }
    UNROLLED (row, rows)
        UNROLLED (i, STREAMS) out[row * out_leading + i] += fold_sum(sums[row][i]);
}

VECTORISED void add_few_rows_transposed(int64_t m, int64_t n, int64_t k, Operand a, Operand b, float *out,
                                        int64_t out_leading) {
    for (int64_t col = 0; col < n; col += STREAMS)
        IN_ROW_BLOCKS(
            row, rows, m,
            add_columns(rows, k, rows_from(a, row), rows_from(b, col), out + row * out_leading + col, out_leading));
}

static float *corner(View view, int64_t batch, int64_t row, int64_t col) {
    return view.data ? (float *)view.data + batch * view.batch_stride + row * view.row_stride + col * view.col_stride
                     : NULL;
}

/* out = beta addend + bias */
VECTORISED void start_tile(const Op *op, Tile tile, View out) {
    const float *bias = corner(op->matmul.bias, 0, 0, tile.col), beta = op->matmul.beta;
    for (int64_t row = tile.row; row < tile.row + tile.rows; row++) {
        float *line = corner(out, tile.batch, row, tile.col);
        const float *addend = corner(op->matmul.addend, tile.batch, row, tile.col);
#pragma omp simd
        for (int64_t i = 0; i < tile.cols; i++) line[i] = (addend ? beta * addend[i] : 0) + (bias ? bias[i] : 0);
    }
}

VECTORISED void gelu_tile(Tile tile, View in, View out) {
    for (int64_t row = tile.row; row < tile.row + tile.rows; row++) {
        const float *from = corner(in, tile.batch, row, tile.col);
        float *to = corner(out, tile.batch, row, tile.col);
#pragma omp simd
        for (int64_t i = 0; i < tile.cols; i++) to[i] = gelu(from[i]);
    }
}

static bool has_few_rows(const Op *op) {
    return op->out.rows <= FEW_ROWS && op->out.cols % LANES == 0 && op->matmul.a.cols % LANES == 0 &&
           op->matmul.alpha == 1 && !view_is_transposed(op->matmul.a);
}

static View sums_of(const Op *op) { return op->matmul.before_gelu.data ? op->matmul.before_gelu : op->out; }

static void compute_int8_tile(const Op *op, Tile tile) {
    start_tile(op, tile, op->out);
    cpu_add_int8_tile(op, tile);
    if (op->matmul.gelu) gelu_tile(tile, op->out, op->out);
}

static void compute_tile(const Op *op, Tile tile) {
    View a = op->matmul.a, b = op->matmul.b, addend = op->matmul.addend;
    View sums = sums_of(op);
    Operand left = {
        .values = corner(a, tile.batch, tile.row, 0), .leading = view_leading(a), .transposed = view_is_transposed(a)};
    Operand right = {
        .values = corner(b, tile.batch, 0, tile.col), .leading = view_leading(b), .transposed = view_is_transposed(b)};
    float *out = corner(sums, tile.batch, tile.row, tile.col);

    bool few = has_few_rows(op) && right.transposed,
         started = few || op->matmul.bias.data || (addend.data && addend.data != sums.data);
    if (started) start_tile(op, tile, sums);
    if (few)
        add_few_rows_transposed(tile.rows, tile.cols, a.cols, left, right, out, sums.row_stride);
    else
        cpu_multiply(tile.rows, tile.cols, a.cols, op->matmul.alpha, left, right, started ? 1 : op->matmul.beta, out,
                     sums.row_stride);
    if (op->matmul.gelu) gelu_tile(tile, sums, op->out);
}

/* Into how many runs of b's rows a matmul of few rows is cut, up to `most`; 0 if it is cut into tiles. */
static int64_t depth_parts(const Op *op, int64_t most) {
    if (op->kind != OP_MATMUL || op->matmul.batch > 1 || !has_few_rows(op) || view_is_transposed(op->matmul.b))
        return 0;
    return larger(smaller(smaller(most, MOST_PARTS), op->matmul.a.cols / SMALLEST_TILE), 1);
}

size_t cpu_matmul_scratch(const Op *op) { return depth_parts(op, MOST_PARTS) * view_bytes(op->out); }

VECTORISED void add_part(View sums, const float *part) {
    for (int64_t row = 0; row < sums.rows; row++)
        add_scaled(corner(sums, 0, row, 0), 1, part + row * sums.cols, sums.cols);
}

static void compute_by_depth(const Op *op, int64_t parts) {
    View a = op->matmul.a, b = op->matmul.b;
    Tile whole = {.batch = 0, .row = 0, .col = 0, .rows = op->out.rows, .cols = op->out.cols};
    float *partials = op->scratch.data;
#pragma omp parallel for
    for (int64_t part = 0; part < parts; part++) {
        int64_t first = a.cols / LINES * part / parts * LINES, end = a.cols / LINES * (part + 1) / parts * LINES;
        multiply_few_rows(
            whole.rows, whole.cols, end - first,
            (Operand){.values = (const float *)a.data + first, .leading = a.row_stride, .transposed = false},
            (Operand){
                .values = (const float *)b.data + first * b.row_stride, .leading = b.row_stride, .transposed = false},
            partials + part * whole.rows * whole.cols);
    }
    start_tile(op, whole, sums_of(op));
    for (int64_t part = 0; part < parts; part++) add_part(sums_of(op), partials + part * whole.rows * whole.cols);
    if (op->matmul.gelu) gelu_tile(whole, sums_of(op), op->out);
}

static void compute_by_tiles(const Op *op, int pieces) {
    int64_t m = op->out.rows, n = op->out.cols;
    int64_t down = divide_up(m, TILE_ROWS), across = divide_up(n, has_few_rows(op) ? 8 * TILE_COLS : TILE_COLS);
    /* Enough tiles for every thread, and while they are few, an even number. */
    for (int64_t tiles; (tiles = op->matmul.batch * down * across) < pieces || (tiles < 4 * pieces && tiles % 2);) {
        if (larger(m / down, n / across) < 2 * SMALLEST_TILE) break;
        m / down > n / across ? down++ : across++;
    }
    int64_t rows = round_up(divide_up(m, down), LANES), cols = round_up(divide_up(n, across), LANES);
#pragma omp parallel for collapse(3) schedule(dynamic)
    for (int64_t batch = 0; batch < op->matmul.batch; batch++)
        for (int64_t col = 0; col < n; col += cols)
            for (int64_t row = 0; row < m; row += rows)
                (op->kind == OP_MATMUL ? compute_tile : compute_int8_tile)(op, (Tile){.batch = batch,
                                                                                      .row = row,
                                                                                      .col = col,
                                                                                      .rows = smaller(rows, m - row),
                                                                                      .cols = smaller(cols, n - col)});
}

void cpu_matmul(const Op *op, int pieces) {
    int64_t parts = depth_parts(op, pieces / 2); /* one a thread */
    if (parts)
        compute_by_depth(op, parts);
    else
        compute_by_tiles(op, pieces);
}
