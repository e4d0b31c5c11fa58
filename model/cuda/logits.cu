/* What is done with logits, a block to a row: the loss, and the choice of a token. Columns from `vocab` on are padding.
 */
#include <float.h>

#include "model/cuda/fp8.cuh"

enum {
    LOSS_THREADS = 512,
    PICK_THREADS = 1024,
    IN_FLIGHT = 4,
    STASH_BYTES = 100864 /* what every GPU from sm_80 gives a block, less the static part; GPT-2's row is 100,608 */
};

template <class Format>
DEVICE Pack live_logits(const typename Format::Raw &raw, int col, int vocab) {
    Pack logits = Format::widen(raw);
    if (col + PACK > vocab)
        UNROLLED (i, PACK) logits.at[i] = col + i < vocab ? logits.at[i] : -INFINITY;
    return logits;
}

/* Reads the row once, with a running softmax. With `stashes`, the row is kept in shared memory for the gradient. */
template <class Format>
__global__ static void __launch_bounds__(LOSS_THREADS, 2) cross_entropy(const Op op, bool stashes) {
    typedef typename Format::Raw Raw;
    const View &logits = op.cross_entropy.logits;
    Raw *stash = (Raw *)dynamic_shared;
    int64_t row = blockIdx.x;
    int target = ((const int32_t *)op.cross_entropy.targets.data)[row], cols = (int)logits.cols,
        stride = blockDim.x * PACK;
    float target_logit = target < 0 ? 0 : (float)line_of<typename Format::Element>(logits, row)[target],
          most = -FLT_MAX, sum = 0;
    for (int start = threadIdx.x * PACK; start < cols; start += IN_FLIGHT * stride) {
        Raw raw[IN_FLIGHT];
        UNROLLED (k, IN_FLIGHT) raw[k] = load_raw<Format>(logits, row, start + k * stride);
        UNROLLED (k, IN_FLIGHT) {
            int col = start + k * stride;
            if (col >= cols) continue;
            if (stashes) stash[col / PACK] = raw[k];
            Pack values = live_logits<Format>(raw[k], col, op.cross_entropy.vocab);
            float before = most;
            UNROLLED (i, PACK) most = fmaxf(most, values.at[i]);
            sum *= exponential(before - most);
            UNROLLED (i, PACK) sum += exponential(values.at[i] - most);
        }
    }
    float row_most = block_reduce<MAXIMUM>(most), row_sum = block_reduce<SUM>(sum * exponential(most - row_most));
    if (threadIdx.x == 0)
        ((float *)op.cross_entropy.losses.data)[row] = target < 0 ? 0 : logf(row_sum) + (row_most - target_logit);
    if (!op.out.data && !op.cross_entropy.fp8.plain.data) return;

    Fp8Caster caster = caster_open(op.cross_entropy.fp8);
    float weight = target < 0 ? 0 : op.cross_entropy.gradient_factor / row_sum;
    for (int col = threadIdx.x * PACK; col < cols; col += stride) {
        Pack gradient = live_logits<Format>(stashes ? stash[col / PACK] : load_raw<Format>(logits, row, col), col,
                                            op.cross_entropy.vocab);
        UNROLLED (i, PACK) gradient.at[i] = weight * exponential(gradient.at[i] - row_most);
        if (col == (target & -PACK))
            UNROLLED (i, PACK) gradient.at[i] -= col + i == target ? op.cross_entropy.gradient_factor : 0;
        emit<Format>(op.out, op.cross_entropy.fp8, caster, row, col, gradient);
    }
    caster_close<Format>(op.cross_entropy.fp8, caster);
}

cudaError_t cuda_cross_entropy(const Op *op, cudaStream_t stream) {
    const View &logits = op->cross_entropy.logits;
    size_t row_bytes = logits.cols * dtype_bytes(logits.dtype);
    bool stashes = (op->out.data || op->cross_entropy.fp8.plain.data) && row_bytes <= STASH_BYTES;
    Grid grid = {logits.rows, threads_for(divide_up(logits.cols, IN_FLIGHT), LOSS_THREADS), stashes ? row_bytes : 0};
    return launch(FOR_OUTPUT(cross_entropy, op->cross_entropy.fp8, logits), grid, stream, *op, stashes);
}

__global__ static void __launch_bounds__(1024)
    add_loss(const float *losses, int64_t count, float scale, UpdateState *state) {
    float sum = 0;
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) sum += losses[i];
    sum = block_reduce<SUM>(sum);
    if (threadIdx.x == 0) state->loss_so_far += sum * scale;
}

cudaError_t cuda_add_loss(const Op *op, cudaStream_t stream) {
    const View &losses = op->add_loss.losses;
    return launch(add_loss, {1, threads_for(losses.rows, 1024), 0}, stream, (const float *)losses.data, losses.rows,
                  op->add_loss.factor, (UpdateState *)op->add_loss.state.data);
}

/* ---- Choosing a token. A thread keeps to its own ids, so only the reductions need barriers. ---- */

#define OWN_IDS(id, count) _Pragma("unroll 8") for (int id = threadIdx.x; id < (count); id += blockDim.x)

/* The weight of the scores whose keys reach `least`: their number, or their probability before normalising. */
DEVICE float weight_from(const float *scores, int vocab, bool by_probability, uint32_t least) {
    float sum = 0;
    OWN_IDS (id, vocab) {
        float score = scores[id];
        sum += ordered_key(score) < least ? 0 : by_probability ? exponential(score) : 1;
    }
    return block_reduce<SUM>(sum);
}

DEVICE int32_t choose(const Op &op, float *scores, uint64_t stream, int position) {
    const Choice choice = op.pick.choice;
    int vocab = op.pick.vocab;
    float most = -INFINITY;
    OWN_IDS (id, vocab) most = fabsf(scores[id]) < INFINITY ? fmaxf(most, scores[id]) : INFINITY;
    most = block_reduce<MAXIMUM>(most);
    if (most == INFINITY) return NO_TOKEN;

    uint32_t least = ordered_key(most);
    if (choice.temperature > 0) {
        OWN_IDS (id, vocab) scores[id] = (scores[id] - most) / choice.temperature;
        least = 0;
        if (choice.top_k && choice.top_k < vocab)
            RAISE_THRESHOLD(least, (float)choice.top_k, weight_from, scores, vocab, false);
    }
    if (choice.temperature > 0 && choice.top_p < 1) {
        float wanted = choice.top_p * weight_from(scores, vocab, true, least);
        RAISE_THRESHOLD(least, wanted, weight_from, scores, vocab, true);
    }
    float best_score = -INFINITY;
    int best = vocab;
    OWN_IDS (id, vocab) {
        if (ordered_key(scores[id]) < least) continue;
        float score = scores[id] + (choice.temperature > 0 ? gumbel_noise(stream, position, id) : 0);
        if (score > best_score) {
            best = id;
            best_score = score;
        }
    }
    bool wins = best_score == block_reduce<MAXIMUM>(best_score);
    return (int32_t)-block_reduce<MAXIMUM>((float)-(wins ? best : vocab)); /* the lowest id of a tie */
}

__global__ static void __launch_bounds__(PICK_THREADS) pick(const Op op) {
    int32_t *tokens = (int32_t *)op.pick.tokens.data, *place = (int32_t *)op.pick.places.data + blockIdx.x,
            token = NO_TOKEN;
    if (*place != NO_PLACE) {
        int position = *place % op.pick.seq;
        const int32_t *history = tokens + *place - position;
        float *scores = line_of<float>(op.pick.logits, blockIdx.x),
              *spare = (float *)op.scratch.data + blockIdx.x * op.pick.logits.cols;
        /* In two passes, so that a token that the row has twice is penalised once. */
        OWN_IDS (i, position + 1) spare[history[i]] = penalised(scores[history[i]], op.pick.choice.repetition_penalty);
        __syncthreads();
        OWN_IDS (i, position + 1) scores[history[i]] = spare[history[i]];
        __syncthreads();
        token = choose(op, scores, ((const uint64_t *)op.pick.streams.data)[blockIdx.x], position);
    }
    if (threadIdx.x) return;
    ((int32_t *)op.out.data)[blockIdx.x] = token;
    append_token(token, tokens, place, op.pick.seq);
}

size_t cuda_pick_scratch(const Op *op) { return view_bytes(op->pick.logits); }

cudaError_t cuda_pick(const Op *op, cudaStream_t stream) {
    return launch(pick, {op->out.rows, threads_for(op->pick.vocab, PICK_THREADS), 0}, stream, *op);
}
