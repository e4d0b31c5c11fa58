/* Draws RUN/report.png from RUN/metrics.jsonl: losses, throughput and the cost of padding. */
#pragma once
#include "base/status.h"

Status report_write(const char *run);
