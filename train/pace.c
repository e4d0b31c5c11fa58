#include "train/pace.h"

#include "base/clock.h"
#include "base/stop.h"
#include "base/text.h"

/* The first piece of work of each kind reports early, since the user does not yet know how long to expect. */
enum { FIRST_SILENCE = 3, LATER_SILENCE = 30 }; /* seconds */

void pace_begin(Pace *pace, PaceKind kind, int64_t step, double flops) {
    pace->kind = kind;
    pace->step = step;
    pace->flops = flops;
    pace->flops_done = 0;
    pace->started_at = clock_seconds();
    pace->speaks_at = pace->started_at + (pace->has_begun[kind] ? LATER_SILENCE : FIRST_SILENCE);
    pace->has_begun[kind] = true;
}

static void speak(const Pace *pace, double done, double seconds) {
    double whole = seconds / done;
    if (pace->kind == PACE_STEP) {
        double left = whole * (double)(pace->steps - pace->step + 1) - seconds;
        journal_say(pace->journal, "  ... %.1f%% of step %d is done; a step takes about %s, eta %s", 100 * done,
                    (int)pace->step, text_duration(whole).text, text_duration(left).text);
    } else {
        journal_say(pace->journal, "  ... %.1f%% of the %s is done; about %s to go", 100 * done,
                    pace->kind == PACE_SAMPLES ? "sampling" : "validation", text_duration(whole - seconds).text);
    }
}

Status pace_watch(void *context, const Op *finished) {
    Pace *pace = context;
    if (ranks()->count == 1) TRY(stop_check_overdue()); /* several ranks must first agree, between micro-batches */
    pace->flops_done += op_flops(finished);
    double now = clock_seconds();
    if (now < pace->speaks_at || pace->flops_done <= 0 || pace->flops_done >= pace->flops) return OK;
    speak(pace, pace->flops_done / pace->flops, now - pace->started_at);
    pace->speaks_at = now + LATER_SILENCE;
    return OK;
}
