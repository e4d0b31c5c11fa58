/* Signals that ask a run to save its last whole step and exit. */
#pragma once
#include <stdbool.h>

#include "base/status.h"

/* Takes over SIGINT, SIGTERM and SIGHUP, and makes a closed pipe a failed write. Call it before any thread starts. */
Status stop_watch_signals(void);
/* Before this call those signals end the process; after it they are only noted. A second SIGINT, a second or more
 * after the first, still ends the process at once. */
void stop_defer_signals(void);
/* All-reduces the noted signal, so that one rank's signal stops them all. Every rank calls it together. */
void stop_agree(void);
/* Returns the first signal noted, or 0. Among several ranks, a signal counts only after stop_agree. */
int stop_signal(void);
/* Fails once a signal has been noted, which cuts an evaluation short. */
Status stop_check(void);
/* Fails once a signal has waited half a second, which cuts a step short. Every rank calls it together. */
Status stop_check_overdue(void);
/* Returns whether stop_check_overdue has failed, which tells a stopped step from one that met an error. */
bool stop_was_obeyed(void);
