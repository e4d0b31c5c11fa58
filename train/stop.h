/* Signals that ask a run to finish its step, save and exit. */
#pragma once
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
