/* A graph that is not GPT-2's, for the backward pass. */
#pragma once
#include "tests/support/devices.h"

enum { TANGLE_ROWS = 2, TANGLE_SEQ = 5, TANGLE_TOKENS = TANGLE_ROWS * TANGLE_SEQ };

/* Tensors with several readers, matmuls with no bias, a weight that is used twice and transposed, a matmul of two
 * activations, and a branch that leads nowhere. Its loss is the sum of `output` times `d_output`, element by element.
 */
typedef struct {
    Compiled compiled;
    View output, d_output;
    int32_t *tokens;
    float *direction; /* the values of d_output */
} Tangle;

/* Binds it on lively weights, and writes its inputs. */
void tangle_open(Tangle *tangle, Machine machine, bool recompute);
void tangle_close(Tangle *tangle);
