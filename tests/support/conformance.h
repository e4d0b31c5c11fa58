/* What every back end must do. Each test takes a Subject as its state. */
#pragma once
#include "tests/support/devices.h"

typedef struct {
    Machine machine;
    double tolerance; /* on relative errors against PyTorch's fp32 */
} Subject;

/* Opens nothing, and skips the test if the subject needs a GPU that is not there. */
const Subject *subject_of(void **state);

#define subject_test(test, subject)                                                                                    \
    { #test "/" #subject, test, NULL, NULL, (void *)&(subject) }

/* conformance_pytorch.c, against tests/fixtures */
void losses_and_every_gradient_match_pytorch(void **state);
void ten_adamw_steps_match_pytorch(void **state);
void ten_muon_steps_match_pytorch(void **state);
void every_sampler_gives_transformers_greedy_tokens(void **state);

/* conformance_edges.c */
void padded_logits_are_never_drawn_or_counted(void **state);
void draws_follow_the_distribution_however_it_is_shifted(void **state);
void a_nan_gradient_leaves_weights_and_moments_alone(void **state);
void a_spike_is_skipped_and_a_lasting_rise_is_not(void **state);
void recomputing_changes_no_bit(void **state);
void offloading_changes_no_bit(void **state);
void identical_rows_agree_at_64_by_1024(void **state);
void int8_matmuls_take_strided_and_transposed_operands(void **state);
