#include "train/stop.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"

static atomic_int noted; /* any thread may take the signal */
static _Atomic double noted_at;

/* Launchers and `timeout` may deliver one Ctrl-C twice, so only a later one is a person insisting. */
static void note(int number) {
    if (!noted) {
        noted_at = clock_seconds();
        noted = number;
    }
    if (number == SIGINT && clock_seconds() - noted_at > 1) _exit(128 + SIGINT);
}

void stop_watch_signals(void) {
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL); /* nohup means go on */
    signal(SIGPIPE, SIG_IGN);
}

int stop_signal(void) { return noted; }

Status stop_check(void) { return noted ? fail("stopped by a signal") : OK; }
