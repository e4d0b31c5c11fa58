/* Conversions and the matmul that cuBLASLt and cuDNN share. The formats are decoded here from their definitions,
 * so that they check the toolkit's conversions in the kernels. */
#include <math.h>

#include "tests/shim/shim.h"

typedef union {
    float value;
    uint32_t bits;
} Word;

int shim_type_size(cudaDataType_t type) {
    return type == CUDA_R_32F || type == CUDA_R_32I ? 4 : type == CUDA_R_16BF ? 2 : 1;
}

Matrix shim_moved(Matrix matrix, int64_t elements) {
    matrix.data = (char *)matrix.data + elements * shim_type_size(matrix.type);
    return matrix;
}

float shim_round_bf16(float value) {
    uint32_t bits = (Word){value}.bits;
    return isnan(value) ? NAN : (Word){.bits = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000}.value;
}

static float from_fp8(int byte, bool e4m3) {
    int magnitude = byte & 0x7f, fraction_bits = e4m3 ? 3 : 2, bias = e4m3 ? 7 : 15;
    int exponent = magnitude >> fraction_bits, fraction = magnitude & ((1 << fraction_bits) - 1);
    if (magnitude > (e4m3 ? 0x7e : 0x7c)) return NAN;
    float value = exponent ? ldexpf(fraction + (1 << fraction_bits), exponent - bias - fraction_bits)
                           : ldexpf(fraction, 1 - bias - fraction_bits);
    if (!e4m3 && magnitude == 0x7c) value = INFINITY;
    return byte & 0x80 ? -value : value;
}

float *shim_load(Matrix matrix) {
    float *values = shim_zeroed(matrix.rows * matrix.columns * sizeof *values), *out = values, fp8[256];
    int size = shim_type_size(matrix.type);
    for (int byte = 0; size == 1 && byte < 256; byte++)
        fp8[byte] = matrix.type == CUDA_R_8I ? (float)(int8_t)byte : from_fp8(byte, matrix.type == CUDA_R_8F_E4M3);
    for (int64_t row = 0; row < matrix.rows; row++)
        for (int64_t column = 0; column < matrix.columns; column++) {
            int64_t at = row * matrix.row_step + column * matrix.column_step;
            *out++ = size == 1   ? fp8[((uint8_t *)matrix.data)[at]]
                     : size == 2 ? (Word){.bits = (uint32_t)((uint16_t *)matrix.data)[at] << 16}.value
                                 : ((float *)matrix.data)[at];
        }
    return values;
}

void shim_store(Matrix matrix, const float *values) {
    for (int64_t row = 0; row < matrix.rows; row++)
        for (int64_t column = 0; column < matrix.columns; column++, values++) {
            int64_t at = row * matrix.row_step + column * matrix.column_step;
            if (matrix.type == CUDA_R_32I) ((int32_t *)matrix.data)[at] = (int32_t)*values;
            if (matrix.type == CUDA_R_32F) ((float *)matrix.data)[at] = *values;
            if (matrix.type == CUDA_R_16BF) ((uint16_t *)matrix.data)[at] = (Word){shim_round_bf16(*values)}.bits >> 16;
        }
}

__attribute__((target_clones("avx2", "default"))) static void
multiply_row(float *restrict out, const float *a, const float *b, int64_t columns, int64_t depth) {
    int64_t k = 0;
    for (; k + 4 <= depth; k += 4, b += 4 * columns)
        for (int64_t j = 0; j < columns; j++)
            out[j] = out[j] + a[k] * b[j] + a[k + 1] * b[columns + j] + a[k + 2] * b[2 * columns + j] +
                     a[k + 3] * b[3 * columns + j];
    for (; k < depth; k++, b += columns)
        for (int64_t j = 0; j < columns; j++) out[j] += a[k] * b[j];
}

void shim_multiply(float *out, const float *a, const float *b, int64_t rows, int64_t columns, int64_t depth,
                   int64_t first, int64_t end) {
    for (int64_t row = 0; row < rows; row++)
        multiply_row(out + row * columns, a + row * depth + first, b + first * columns, columns, end - first);
}
