/* Signals that ask a run to save its last whole step and exit. */
#pragma once
#include <stdbool.h>

#include "base/status.h"

/* Takes over SIGINT, SIGTERM and SIGHUP, and makes a closed pipe a failed write. Call it before any thread starts. */
Status stop_watch_signals(void);
/* Until now those signals ended the process, and from now on they are only noted. A second SIGINT, a second or more
 * after the first, still ends it at once. */
void stop_defer_signals(void);
/* Among several ranks, makes a signal that one has noted count for all. Every rank calls it together. */
void stop_agree(void);
/* The first signal noted, and agreed on, or 0. */
int stop_signal(void);
/* Fails once a signal has been noted, which cuts an evaluation short. */
Status stop_check(void);
/* Fails once a signal has waited half a second, which cuts a step short. Every rank calls it together. */
Status stop_check_overdue(void);
/* Whether that has happened, and so is the cause of a step's failure. */
bool stop_was_obeyed(void);
