/* Several ranks on awkward shards, and with one of them lost at each stage of a run. */
#include "tests/support/launch.h"

/* Starts two ranks in the background. Each notes its process id, and rank 1 gets more options. */
#define START_WITH_RANK_1_GIVEN(options)                                                                               \
    RANKS(2)                                                                                                           \
    "sh -c 'rank=$OMPI_COMM_WORLD_RANK; echo $$ >pid$rank; [ $rank = 0 ] || set -- \"$@\" " options "; "               \
    "exec \"$@\"' sh " TRAIN "--out run --sample-every 0 --rank-timeout 60 "
#define AFTER_STEP_1 "until [ -s run/metrics.jsonl ]; do kill -0 $! || exit 0; sleep 0.05; done; "
#define KILL_RANK_1 "kill -9 $(cat pid1); wait $!"

static void assert_job_failed_and_no_rank_is_left(int status) {
    assert_int_not_equal(status, 0);
    assert_null(strstr(shell_errors(), "dead or hung")); /* it did not take the timeout */
    assert_shell(0, "test -s pid0 && test -s pid1 && for n in $(seq 300); do "
                    "grep -qs 'State:.[^ZX]' /proc/$(cat pid0)/status /proc/$(cat pid1)/status || exit 0; sleep 0.1; "
                    "done; exit 1");
}

static void a_rank_that_fails_in_set_up_ends_the_job(void **state) {
    (void)state;
    require_mpi();
    int status = shell(START_WITH_RANK_1_GIVEN("--val absent.txt"));
    assert_contains(shell_errors(), "rank 1: cannot read absent.txt");
    assert_job_failed_and_no_rank_is_left(status);
}

/* Opening the pipe to write returns once rank 1 has opened it as data. */
static void a_rank_killed_in_set_up_ends_the_job(void **state) {
    (void)state;
    require_mpi();
    assert_job_failed_and_no_rank_is_left(
        shell("mkfifo pipe; " START_WITH_RANK_1_GIVEN("--val pipe") "& exec 3>pipe; " KILL_RANK_1));
}

static void a_rank_killed_in_a_step_ends_the_job(void **state) {
    (void)state;
    require_mpi();
    assert_job_failed_and_no_rank_is_left(
        shell(START_WITH_RANK_1_GIVEN("") QUIET "--steps 1e9 --checkpoint-every 0 & " AFTER_STEP_1 KILL_RANK_1));
    assert_true(path_exists("run/metrics.jsonl"));
}

/* Validating a billion tokens, of a sparse file, would take hours. */
static void a_rank_killed_in_validation_ends_the_job(void **state) {
    (void)state;
    require_mpi();
    assert_shell(0, "truncate -s 2G val.bin");
    assert_job_failed_and_no_rank_is_left(
        shell(START_WITH_RANK_1_GIVEN("") "--val val.bin --val-every 1 --val-tokens 1e9 & " AFTER_STEP_1 KILL_RANK_1));
    assert_string_equal(runs_column(runs_records("run", "train"), "step"), "[1]");
    assert_int_equal(json_array_size(runs_records("run", "val")), 0);
}

/* A step of this never ends, and only rank 1 hears the signal. */
static void a_signal_to_one_rank_makes_all_give_up_a_long_step(void **state) {
    (void)state;
    require_mpi();
    assert_shell(143, START_WITH_RANK_1_GIVEN("") QUIET
                 "--tokens-per-step 999999872 & " UNTIL("grep -qs ^run run/train.log") "kill $(cat pid1); wait $!");
    assert_shell(0, "grep 'nothing to save' run/train.log");
}

static void a_batch_that_was_never_given_gives_way_to_more_ranks(void **state) {
    (void)state;
    require_mpi();
    const char *line = "ingot train --data text.txt " SMALL QUIET "--steps 4";
    assert_shell(0, "%s --out straight && %s --out run --stop-after 2", line, line);
    assert_shell(0, RANKS(2) RESUME "run");
    assert_contains(shell_output(), "as 2 x (32, 16)");
    assert_near(runs_number(runs_records("run", "train"), 3, "loss"),
                runs_number(runs_records("straight", "train"), 3, "loss"), 1e-5);
}

/* At a rate of 0 a row is known by its loss, so a step's loss tells which four rows the ranks took. */
static void four_ranks_share_out_the_rows_of_unequal_shards(void **state) {
    (void)state;
    require_mpi();
    const int sizes[] = {64, 65, 100, 140}; /* 1 + 2 + 3 + 4 rows, and 31 + 0 + 3 + 11 tokens over */
    for (int i = 0; i < COUNT_OF(sizes); i++) runs_write_shard(path_format("%d.bin", i).text, 1000 * i, sizes[i]);
#define BY_ROWS TRAIN_ON("'*.bin'") QUIET "--seq 32 --batch 1 --lr 0 "
    assert_shell(0, BY_ROWS "--out one --steps 20 && " RANKS(4) BY_ROWS "--out four --steps 5");
    assert_shell(0, "grep '369 tokens (45 fill no row).* 2.00 epochs' four/train.log");
    const json_t *rows = runs_records("one", "train"), *steps = runs_records("four", "train");
    for (int step = 0; step < 5; step++) {
        double sum = 0;
        for (int rank = 0; rank < 4; rank++) sum += runs_number(rows, 4 * step + rank, "loss");
        assert_near(runs_number(steps, step, "loss"), sum / 4, 2e-6);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        runs_test(a_rank_that_fails_in_set_up_ends_the_job),
        runs_test(a_rank_killed_in_set_up_ends_the_job),
        runs_test(a_rank_killed_in_a_step_ends_the_job),
        runs_test(a_rank_killed_in_validation_ends_the_job),
        runs_test(a_signal_to_one_rank_makes_all_give_up_a_long_step),
        runs_test(a_batch_that_was_never_given_gives_way_to_more_ranks),
        runs_test(four_ranks_share_out_the_rows_of_unequal_shards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
