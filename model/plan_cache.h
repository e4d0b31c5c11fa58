/* A bounded cache of bound plans, for work whose shape varies. They share the model's weights and arena. */
#pragma once
#include "model/model.h"

enum { CACHED_PLANS = 24 };

typedef struct {
    Model *model;
    Plan plans[CACHED_PLANS];
    int64_t used_at[CACHED_PLANS], clock; /* 0: empty */
} PlanCache;

/* The size that a plan for `wanted` is built with: powers of two, then from 64 the sizes halfway too; at most `most`.
 */
int plan_bucket(int64_t wanted, int most);

/* Before model_allocate: makes the model large enough for this request. */
Status plan_cache_reserve(PlanCache *cache, const Request *request);
/* The plan for an inference request, compiled if need be. It holds until the next call. */
Status plan_cache_get(PlanCache *cache, const Request *request, const Plan **plan);
void plan_cache_close(PlanCache *cache);
