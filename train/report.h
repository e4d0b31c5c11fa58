/* Draws RUN/report.png from RUN/metrics.jsonl: losses, throughput and the cost of padding. */
#pragma once
#include "base/status.h"

/* Takes linear time and bounded memory. Panels without data are left out, and a torn last line is passed over. */
#define REPORT_FILE "report.png"

Status report_write(const char *run);
