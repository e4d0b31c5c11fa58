/* Signals that ask a run to finish its step, save and exit. */
#pragma once
#include "base/status.h"

/* From now on SIGINT, SIGTERM and SIGHUP are only noted, and a closed pipe is a failed write. A second SIGINT,
 * a second or more after the first, ends the process at once. */
void stop_watch_signals(void);
/* The first signal noted, or 0. */
int stop_signal(void);
/* Fails once a signal has been noted, which cuts an evaluation short. */
Status stop_check(void);
