/* A plan's ops with their shapes, bytes and arithmetic, for people or as JSON records. */
#pragma once
#include <stdio.h>

#include "model/plan.h"

void plan_listing_print(const Plan *plan, bool as_json, FILE *to);
