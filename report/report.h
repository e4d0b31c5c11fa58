/* Draws RUN/report.png from RUN/metrics.jsonl: losses, throughput and the cost of padding. */
#pragma once
#include "base/status.h"

#define REPORT_FILE "report.png"

/* The curves of the metrics read so far, in bounded memory. */
typedef struct Report Report;

/* Redraws the picture. It reads only the lines added since the last call, so redrawing all through a run takes linear
 * time. *report starts as NULL. Panels without data are left out, and so is a last line until it is complete. */
Status report_refresh(Report **report, const char *run);
void report_close(Report **report);

/* Reads all the lines and draws once. */
Status report_write(const char *run);
