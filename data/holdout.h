/* Holds validation text out of the training files, where none was given. Every file gives the same fraction, and the
 * choice of tokens does not depend on the files' order or names. Stored runs depend on every detail. */
#pragma once
#include "data/spool.h"

/* Decides how many tokens each of the spool's extents gives from its end, as a growable array. */
Status holdout_choose(const Spool *spool, double fraction, int64_t **counts);
int64_t holdout_total(const int64_t *counts);

/* Moves those tokens to the spool's end, and shrinks the extents to what is left before them. */
Status holdout_move_to_end(Spool *spool, const int64_t *counts);
