/* GPT-2, described once. Nothing here computes: it appends ops to a plan. */
#pragma once
#include "model/plan.h"

/* The forward's output, (N, C), and in a plan that trains, the gradient that the head gives it. */
typedef struct {
    View values, gradient;
} FinalHidden;

/* Appends the forward and the heads that the request asks for, to a plan that has only its request and type. */
FinalHidden gpt2_describe(const Config *config, const Params *params, Plan *plan);
