#include "tests/support/launch.h"

static void two_and_three_ranks_follow_one_and_a_run_changes_its_ranks(void **state) {
    (void)state;
    require_mpi();
    assert_shell(0, SHARED "--out one && " RANKS(2) SHARED "--out two && " RANKS(3) SHARED "--out three --batch 8");
    assert_follows("two", "one", 1e-4);
    assert_follows("three", "one", 1e-4);
    assert_shell(0, RANKS(2) SHARED "--out moved --batch 4 --stop-after 3 && " RESUME
                                    "moved --batch 2 --stop-after 5 && " RANKS(4) RESUME "moved");
    assert_follows("moved", "one", 1e-4);
    assert_fails(2, "ranks", RANKS(3) TRAIN "--out uneven --tokens-per-step 128");
}

/* In the wide model, the cuts move to the edges of matrices and leave a rank with no share. */
static void muon_is_shared_out_and_its_moments_come_together_in_a_checkpoint(void **state) {
    (void)state;
    require_mpi();
#define MUON SHARED "--optimizer muon --layers 3 "
    assert_shell(0, MUON "--out one && " RANKS(3) MUON "--out three --stop-after 4 && " RANKS(2) RESUME
                 "three --stop-after 6 && " RESUME "three");
    assert_follows("three", "one", 1e-4);
#define WIDE MUON "--layers 1 --width 128 --steps 4 "
    assert_shell(0, WIDE "--out wide && " RANKS(12) WIDE "--out twelve");
    assert_follows("twelve", "wide", 1e-4);
}

static void a_failed_save_in_the_background_ends_the_job_and_loses_nothing(void **state) {
    (void)state;
    require_mpi();
    assert_shell(0, RANKS(2) TRAIN QUIET
                 "--steps 1000000 --checkpoint-every 2 --keep 1 --out run --stop-after 2 --width 256");
    assert_contains(shell_output(), "of which training waited");
    /* 10 MB: room for 4 MB of MPI's shared memory, and not for the moments. */
    assert_fails(1, "cannot save step 4",
                 "OMPI_MCA_btl_vader_segment_size=4194304 " RANKS(2) "sh -c 'ulimit -f 20000; exec " RESUME "run'");
    assert_int_equal(runs_saved_step("run"), 2);
}

static void a_signal_to_one_rank_stops_all_and_the_resume_is_exact(void **state) {
    (void)state;
    require_mpi();
#define ENDLESS TRAIN QUIET "--optimizer muon --steps 1000000 --warmup 0 "
    assert_shell(143, RANKS(2) ENDLESS "--out stopped >log & until grep -qs ' 3/' log; do kill -0 $! || exit; sleep "
                                       "0.05; done; pkill -TERM -n -P $!; wait $!");
    int last = runs_saved_step("stopped") + 3;
    assert_shell(0, RANKS(2) RESUME "stopped --stop-after %d && " RANKS(2) ENDLESS "--out straight --stop-after %d",
                 last, last);
    assert_same_training("stopped", "straight");
}

static void a_dead_or_hung_rank_ends_the_job(void **state) {
    (void)state;
    require_mpi();
#define STRIKE                                                                                                         \
    RANKS(2)                                                                                                           \
    ENDLESS "--rank-timeout 4 --out %s >log & until grep -qs ' 3/' log; do kill -0 $! || exit 0; sleep 0.05; done; "   \
            "pkill -%s -n -P $!; wait $!"
    assert_int_not_equal(shell(STRIKE, "dead", "KILL"), 0);
    assert_fails(1, "dead or hung", "rm log; " STRIKE, "hung", "STOP");
}

static void a_launcher_with_no_mpi_to_load_is_refused(void **state) {
    (void)state;
    assert_fails(1, "one of 2 ranks",
                 "mkdir -p alone/bin && cp \"$BUILD_FOLDER/ingot\" alone/bin && SLURM_STEP_NUM_TASKS=2 alone/bin/" TRAIN
                 "--out run");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        runs_test(two_and_three_ranks_follow_one_and_a_run_changes_its_ranks),
        runs_test(muon_is_shared_out_and_its_moments_come_together_in_a_checkpoint),
        runs_test(a_failed_save_in_the_background_ends_the_job_and_loses_nothing),
        runs_test(a_signal_to_one_rank_stops_all_and_the_resume_is_exact),
        runs_test(a_dead_or_hung_rank_ends_the_job),
        runs_test(a_launcher_with_no_mpi_to_load_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
