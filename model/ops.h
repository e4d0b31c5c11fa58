/* The coarse ops that plans are made of and that each back end implements.
 * N is a pass's tokens, C the width, V the vocabulary; [operands] are optional. Gradients of parameters are added to.
 * A place is slot x seq + position: an index into a (slots, seq) table of tokens. */
#pragma once
#include "base/ranks.h"
#include "model/formulas.h"
#include "model/view.h"

typedef enum {
    OP_EMBED,
    OP_NORM,
    OP_MATMUL,
    OP_ATTENTION,
    OP_CACHED_ATTENTION,
    OP_GATHER,
    OP_PICK,
    OP_CROSS_ENTROPY,
    OP_ADD_LOSS,
    OP_MAP,
    OP_NORM_BACKWARD,
    OP_ATTENTION_BACKWARD,
    OP_EMBED_BACKWARD,
    OP_GRAD_NORM,
    OP_CLIP,
    OP_MOMENTUM,
    OP_UPDATE,
    OP_TRANSPOSE,
    OP_SCALES,
    OP_SMOOTH,
    OP_MATMUL_INT8, /* a matmul whose b is int8 and transposed */
    OP_FETCH,       /* starts filling `out` from the host, beside the ops that follow */
    OP_COLLECTIVE,  /* starts combining `out` with the other ranks', likewise; floats sent to an owner become 0 */
    OP_AWAIT,       /* waits for those */
    OP_KINDS
} OpKind;

typedef enum { MAP_COPY, MAP_GELU, MAP_GELU_BACKWARD } Transform;
typedef enum { SCALES_FORGET, SCALES_KEEP, SCALES_RENEW } ScalesAction;

/* A stage is one executable. Each of the three after STAGE_FORWARD may follow a launch of it. */
typedef enum { STAGE_FORWARD, STAGE_PICK, STAGE_LOSS, STAGE_BACKWARD, STAGE_UPDATE, STAGE_COUNT } Stage;

enum { OP_VIEWS = 13, FP8_MULTIPLE = 32 };

/* A GPU copies from `host`, which is pinned, after `read` has filled it if there is a `read`. A CPU reads in place. */
typedef struct Fetch {
    void (*read)(const struct Fetch *fetch, void *to);
    void *host;
} Fetch;

typedef struct {
    OpKind kind;
    Stage stage;
    int block; /* the transformer block it belongs to, from 1; 0 outside them */

    union {
        View views[OP_VIEWS];
        struct {
            View out;
            View scratch; /* as large as the back end asked */
            /* Norms, maps and cross-entropy can write `out` as fp8 too, or instead: [as it lies], [transposed]. */
            View fp8, fp8_transposed, scale;
            union {
                struct { /* out (N, C) = token_table[token] + position_table[position] */
                    View tokens, places /* [N]; without, token i is at place i */, token_table, position_table;
                    View token_scales, channel_scales, channel_offsets; /* [of an int8 table] */
                } embed;
                struct { /* out (N, C) = layer norm of in */
                    View in, gain, bias, stats /* [N, 2]: mean, 1 / deviation */;
                } norm;
                struct { /* out = alpha a b + beta [addend] + [bias], `batch` times, then GELU if asked */
                    View a, b, addend /* may be out */, bias, before_gelu /* [kept for backward] */;
                    View a_scale, b_scale; /* [of fp8 operands, or of an int8 a and each column of an int8 b] */
                    View row_offsets;      /* [added to each row of an int8 matmul] */
                } matmul;
                struct { /* out (N, C) = causal attention within each run of seq rows */
                    View qkv /* (N, 3C) */, log_sums /* (N / seq x heads, seq) */;
                } attention;
                struct { /* stores each row's key and value at its place, then attends over its slot up to there */
                    View qkv, places, cache /* (slots x seq, 2C) */;
                } cached;
                struct { /* out[i] = in[places[i]] */
                    View in, places;
                } gather;
                struct { /* out[i] = a token drawn from logits[i], or NO_TOKEN; appended at places[i], which moves on */
                    View logits /* fp32, overwritten */, tokens, places, streams /* a uint64_t a row */;
                } pick;
                struct { /* losses[i] = -log softmax(logits[i])[targets[i]], 0 for a negative target;
                            [out], which is the logits' own memory, = alpha x the gradient */
                    View logits /* may be overwritten */, targets, losses;
                } cross_entropy;
                struct { /* state.loss_so_far += alpha x the sum */
                    View losses, state;
                } add_loss;
                struct { /* [out] = transform of in; [column_sums] += its rows */
                    View in, before_gelu, column_sums;
                } map;
                struct { /* out = [d_residual] + the gradient of the norm's input; [column_sums] += its rows */
                    View in, gain, stats, d_out, d_residual, d_gain, d_bias, column_sums;
                } norm_backward;
                struct { /* out (N, 3C) = the gradient of qkv */
                    View qkv, log_sums /* both where `attention` has them */, mixed /* the forward's output */, d_mixed;
                } attention_backward;
                struct { /* out[v] += d_out[order[i]] for i from starts[v] up to starts[v + 1] */
                    View d_out, order, starts;
                } embed_backward;
                struct { /* state.squared_norm = the gradients' */
                    View gradients, state;
                } grad_norm;
                struct { /* update_clip */
                    View settings, state;
                } clip;
                struct { /* moves Muon's mean; out = its look-ahead at unit Frobenius norm, `batch` times */
                    View gradient, mean, settings, state;
                } momentum;
                struct { /* one AdamW step on `out`, the fp32 weights, and zeroed gradients; block matrices follow
                            [directions] instead; [rounded] gets the weights in the compute type */
                    View rounded, gradients, mean, square, directions, roles, settings, state;
                } update;
                struct { /* out = in transposed, one byte an element */
                    View in;
                } transpose;
                struct { /* out = in x scales, in int8 if there is a [step]; [row_offsets] = in . [offsets] */
                    View in /* `batch` matrices with any strides, which `out` stacks */, scales, step, offsets,
                        row_offsets;
                } smooth;
            };
        };
    };

    int seq, heads, vocab, batch;
    float alpha, beta, epsilon;
    Transform transform; /* of a map; MAP_GELU on a matmul */
    ScalesAction action; /* on the records in `out` */
    bool linear;         /* a matmul that fp8 training narrows */
    Choice choice;
    const Fetch *fetch;
    CollectiveKind collective;
    int owner; /* a rank */
} Op;

/* How many numbers an OP_COLLECTIVE has. */
static inline int64_t op_collective_count(const Op *op) {
    return op->collective == ALL_REDUCE_SUM_DOUBLES ? op->out.cols / 8 : op->out.cols;
}
static inline bool op_gives_away(const Op *op) {
    return op->collective == REDUCE_SUM_FLOATS && op->owner != ranks()->rank;
}
