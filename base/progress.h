/* One progress bar on stderr, drawn only where that is a terminal. */
#pragma once

/* Redraws the bar, at most ten times a second. A negative fraction shows the label alone. */
void progress_show(double fraction, const char *label);
/* Erases the bar. Call it before any other output. */
void progress_clear(void);
