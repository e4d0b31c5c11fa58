/* Scores HellaSwag. Each ending is a row; rows go through the forward longest first, in shapes that fit them. */
#pragma once
#include <jansson.h>

#include "data/hellaswag.h"
#include "model/model.h"

typedef struct Hellaswag Hellaswag;

/* Refuses an item with an ending that does not fit in `seq`; a context that does not fit loses its start. */
Status hellaswag_load(const char *path, const Tokenizer *tokenizer, Model *model, int seq, Hellaswag **benchmark);
void hellaswag_unload(Hellaswag **benchmark);

/* Makes the model large enough for passes of rows x seq tokens; then, once it is allocated, compiles their plans. */
Status hellaswag_plan(Hellaswag *benchmark, int rows);
Status hellaswag_bind(Hellaswag *benchmark);

/* The `hellaswag` record. */
Status hellaswag_score(Hellaswag *benchmark, json_t **record);
