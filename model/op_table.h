/* The op table: one row for each kind of op, with its operands, its traits, its contract and its backward rule.
 * Passes and back ends read the table, and keep no lists of kinds. */
#pragma once
#include "model/gradients.h"

/* How an op uses an operand. */
typedef enum {
    READ = 1,
    WRITTEN = 2,
    OPTIONAL = 4,
    STRIDED = 8,   /* it may have gaps or be transposed; any other operand is dense */
    LOOKED_UP = 16 /* only the rows that the tokens or places name are touched */
} Use;

/* Sets of element types. An op's COMPUTE operands must all be fp32 or all be bf16, while an ANY_FLOAT one may differ.
 */
#define TYPE(dtype) (1U << (dtype))
enum { ANY_FLOAT = TYPE(F32) | TYPE(BF16), FP8 = TYPE(E4M3) | TYPE(E5M2) };
enum { SAME_TYPE = TYPE(DTYPE_COUNT), COMPUTE = ANY_FLOAT | SAME_TYPE };

typedef struct {
    const char *name;
    size_t offset; /* of its View in an Op */
    unsigned use, types;
} OperandInfo;

typedef struct {
    const char *name;
    const OperandInfo *operands; /* `out` and `scratch` come first */
    int operand_count;
    Status (*check)(const Op *op); /* what must hold of the shapes and parameters; may be NULL */
    double (*flops)(const Op *op); /* NULL where the arithmetic is negligible */
    GradientRule *backward;        /* NULL if the op cannot be in a forward that trains */

    /* Traits. An offset in an Op is 0 where the kind has no such field. */
    size_t batch_at;       /* an int that repeats the op over batch_stride */
    size_t column_sums_at; /* a View that the rows of `out` can be added to in the same pass */
    size_t fp8_at;         /* an Fp8Copies */
    int widest_transposed; /* the most columns for which it can write the transposed one */
    bool writes_gradient;
    bool runs_beside; /* it starts work that goes on beside the following ops, or waits for such work */
} OpInfo;

const OpInfo *op_info(const Op *op);

/* The operand at an index of the kind's row, present or not. */
View *op_operand(const Op *op, int index);

/* How many operands the kind has. */
int op_operand_count(const Op *op);

/* The fields that the traits locate. The last two are NULL for a kind that has none. */
int op_batch(const Op *op);
View *op_column_sums(Op *op);
Fp8Copies *op_fp8_copies(Op *op);

/* Refuses an op that breaks its kind's contract, naming the operand or the condition. */
Status op_check(const Op *op);

/* The floating-point operations of an op, and the bytes that it must read and write. */
double op_flops(const Op *op);
double op_bytes(const Op *op);
double plan_flops(const Plan *plan, Stage stage);
