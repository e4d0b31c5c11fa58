/* Generation. Requests take turns in a fixed number of slots; the three samplers differ only in the plan that a step
 * launches: the full (rows, seq) shape, the smallest bucket that holds the text, or one token a slot over a cache.
 *
 *     sampler_open, sampler_plan, model_allocate, sampler_bind, sampler_run... */
#pragma once
#include "sample/padding.h"
#include "sample/rules.h"

typedef enum { UNFINISHED, FINISH_LENGTH, FINISH_EOS } Finish;

typedef struct {
    int prompt;    /* its index */
    Token *tokens; /* growable array: the continuation, without the end-of-text that finished it */
    Finish finish;
} Sample;

typedef struct Sampler Sampler;

/* `prompts` is a growable array of growable arrays, each of 1 to seq - 1 tokens. It and the rules outlive the sampler.
 */
Sampler *sampler_open(Model *model, const SampleSettings *settings, Token *const *prompts, const Rules *rules, int seq);
void sampler_close(Sampler **sampler);

/* Makes the model large enough for up to `rows` slots. Given the request of a training plan, the padded sampler adds
 * its head to that, and sampler_bind must then be given the plan, bound. */
Status sampler_plan(Sampler *sampler, int rows, Request *training);
Status sampler_bind(Sampler *sampler, const Plan *training);

/* Generates every sample afresh. Each one's random numbers depend on the seed and its index alone.
 * `watch`, if given, is called after each forward. */
Status sampler_run(Sampler *sampler, uint64_t seed, Status (*watch)(void *context), void *context, Padding *padding);
/* A growable array: each prompt's samples in turn. */
const Sample *sampler_samples(const Sampler *sampler);
