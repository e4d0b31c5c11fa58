#include "tests/support/models.h"
#include "tests/support/runs.h"

#define ENDLESS TRAIN QUIET "--steps 1000000 "
#define LISTING "find run -printf '%%p %%s %%T@\\n' | sort"

static void write_unequal_shards(void) {
    assert_ok(folder_create("shards"));
    runs_write_shard("shards/a.bin", 0, 65);
    runs_write_shard("shards/b.bin", 100, 110);
    runs_write_shard("shards/c.bin", 300, 170); /* 4 + 6 + 10 rows */
}

static void stopping_at_every_step_changes_nothing(void **state) {
    (void)state;
    write_unequal_shards();
    const char *line = TRAIN_ON("shards") "--steps 20 --batch 3 --val text.txt --val-every 3 --sample-every 7";
    assert_shell(0, "%s --out straight && %s --out run --stop-after 1", line, line);
    for (int step = 2; step <= 20; step++) {
        assert_shell(0, RESUME "run --stop-after %d", step);
        assert_int_equal(runs_saved_step("run"), step);
    }
    assert_same_training("run", "straight");
    assert_string_equal(runs_column(runs_records("run", "val"), "loss"),
                        runs_column(runs_records("straight", "val"), "loss"));
    assert_string_equal(runs_column(runs_records("run", "sample"), "tokens"),
                        runs_column(runs_records("straight", "sample"), "tokens"));
}

/* 200 steps of one letter leave the gradient tiny, and step 201 meets other text. */
static void a_spike_is_logged_and_skipped_just_after_a_resume_too(void **state) {
    (void)state;
    assert_shell(0, "head -c %d /dev/zero | tr '\\0' a | cat - text.txt >sudden.txt", 200 * 64);
    const char *line = TRAIN_ON("sudden.txt") QUIET "--no-shuffle --steps 210 --lr 1e-2 --schedule constant";
    assert_shell(0, "%s --out straight --spike 10", line);
    assert_contains(shell_output(), "step 201/210  skipped: the gradient's norm");
    assert_shell(0, "%s --out run --spike 10 --stop-after 200 && " RESUME "run --stop-after 201 && " RESUME "run",
                 line);
    assert_true(json_is_true(runs_field(runs_records("run", "train"), 200, "spike")));
    assert_shell(0, "cd run && cmp step-00000200/model.safetensors step-00000201/model.safetensors");
    assert_same_training("run", "straight");
    assert_shell(0, "%s --out trusting && ! grep skipped trusting/metrics.jsonl", line);
}

/* At a rate of 0 a row is known by its loss. */
static void every_row_is_read_once_an_epoch_across_a_resume(void **state) {
    (void)state;
    write_unequal_shards();
    assert_shell(0, TRAIN_ON("shards") QUIET "--out run --batch 1 --steps 60 --lr 0 --stop-after 18 && " RESUME "run");
    const json_t *train = runs_records("run", "train");
    for (int row = 0; row < 20; row++) {
        int seen[3] = {0};
        for (int at = 0; at < 60; at++)
            seen[at / 20] += runs_number(train, at, "loss") == runs_number(train, row, "loss");
        assert_memory_equal(seen, ((int[]){1, 1, 1}), sizeof seen);
    }
}

static void what_would_change_the_training_is_refused_by_name(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--lr 3e-3 --out straight && " TRAIN QUIET "--lr 3e-3 --out run --stop-after 3");
    assert_fails(2, "--lr is 0.01 here but 0.003 in the run", RESUME "run --lr 0.01");
    assert_fails(2, "--seed", RESUME "run --seed 2");
    assert_fails(2, "--no-shuffle", RESUME "run --no-shuffle");
    assert_fails(1, "--resume run", TRAIN "--out run");
    assert_fails(1, "data has changed", "mv text.txt moved.txt && tr c b <moved.txt >text.txt && " RESUME "run");
    assert_contains(shell_errors(), "text.txt");
    assert_shell(0, RESUME "run --data moved.txt --lr 0.003 --min-lr 0.0003");
    assert_same_training("run", "straight");
}

static void a_resume_may_bring_validation_data(void **state) {
    (void)state;
    runs_write_shard("val.bin", 0, 50);
    assert_shell(0, TRAIN "--out straight && " TRAIN "--out run --stop-after 6");
    assert_shell(0, RESUME "run --val val.bin --stop-after 7 && " RESUME "run");
    assert_contains(runs_column(runs_records("run", "val"), "tokens"), "1054,49,49]");
    assert_same_training("run", "straight");
}

static void another_batch_reads_the_same_rows(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--out straight && " TRAIN QUIET "--out run --stop-after 3");
    assert_fails(2, "not a multiple", RESUME "run --batch 3");
    assert_shell(0, RESUME "run --batch 2");
    assert_contains(shell_errors(), "rounds differently");
    const json_t *ours = runs_records("run", "train"), *theirs = runs_records("straight", "train");
    for (int i = 0; i < 8; i++) assert_near(runs_number(ours, i, "loss"), runs_number(theirs, i, "loss"), 1e-5);
}

static void a_resume_may_come_from_another_folder_with_other_threads(void **state) {
    (void)state;
    const char *line = TRAIN QUIET "--width 64 --seq 64 --steps 4 --optimizer muon";
    assert_shell(0, "%s --out straight && %s --out run --stop-after 2", line, line);
    assert_shell(0, "mkdir other && cd other && " RESUME "../run --threads 3");
    assert_same_training("run", "straight");
}

/* Download caches keep files under a hash, and give them their names with links. */
static void data_behind_a_link_keeps_its_name(void **state) {
    (void)state;
    runs_write_shard("llmc.bin", 0, 100);
    assert_shell(0, "tail -c 200 llmc.bin >0a1b && ln -s 0a1b data.bin");
    assert_shell(0, TRAIN_ON("data.bin") QUIET "--out run --stop-after 2 && " RESUME "run");
    assert_contains(shell_output(), "/data.bin: 100 tokens");
    assert_int_equal(runs_saved_step("run"), 8);
}

static void one_line_serves_a_requeued_job_and_a_finished_run_is_left_alone(void **state) {
    (void)state;
    const char *line = TRAIN "--lr 1e-3 --temperature 0.7 --prompt a --resume run";
    assert_shell(0, TRAIN "--lr 1e-3 --out straight && %s --stop-after 3 && %s --out run", line, line);
    assert_same_training("run", "straight");
    assert_shell(0, LISTING " >before && %s && " RESUME "run && " LISTING " | diff before -", line);
    assert_contains(shell_output(), "finished");
}

static void go_on_and_compare_with_a_straight_run(void) {
    int end = runs_saved_step("run") + 3;
    assert_shell(0, RESUME "run --stop-after %d && rm -rf straight && " ENDLESS "--out straight --stop-after %d", end,
                 end);
    assert_same_training("run", "straight");
}

static void a_signal_saves_the_step_and_sets_the_status(void **state) {
    (void)state;
    const int signals[] = {2, 15};
    for (int i = 0; i < COUNT_OF(signals); i++) {
        assert_shell(128 + signals[i],
                     "rm -rf run; " ENDLESS "--out run & " UNTIL("[ -s run/metrics.jsonl ]") "kill -%d $!; wait $!",
                     signals[i]);
        assert_contains(shell_output(), "ingot train --resume run");
        assert_int_equal(json_array_size(runs_records("run", "train")), runs_saved_step("run"));
        go_on_and_compare_with_a_straight_run();
    }
}

static void signals_in_the_middle_of_a_matmul_disturb_nothing(void **state) {
    (void)state;
    const char *line = ENDLESS "--width 32 --seq 64 --tokens-per-step 16384";
    assert_shell(143,
                 "%s --out run & " UNTIL(
                     "[ -s run/metrics.jsonl ]") "for i in $(seq 100000); do kill $! || break; done; wait $!",
                 line);
    assert_shell(0, "%s --out straight --stop-after %d", line, runs_saved_step("run"));
    assert_same_training("run", "straight");
}

static void a_kill_between_saves_or_within_one_loses_nothing(void **state) {
    (void)state;
    const int intervals[] = {50, 1, 1}; /* at 1, nearly all the time goes to saving */
    for (int i = 0; i < COUNT_OF(intervals); i++) {
        assert_shell(137,
                     "rm -rf run; " ENDLESS
                     "--out run --checkpoint-every %d & " UNTIL("[ -e run/latest ]") "kill -9 $!; wait $!",
                     intervals[i]);
        assert_shell(0, "printf '{\"event\": \"tra' >>run/metrics.jsonl");
        int end = runs_saved_step("run") + intervals[i] + 2; /* a kill may come before the link moves */
        assert_shell(0, RESUME "run --stop-after %d", end);
        go_on_and_compare_with_a_straight_run();
    }
}

static void a_round_of_samples_cut_short_is_recorded_once(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out run --sample-every 4 --stop-after 4 && truncate -s -500 run/metrics.jsonl");
    assert_shell(0, RESUME "run");
    assert_string_equal(runs_column(runs_records("run", "sample"), "step"), "[4,4,4,4,8,8,8,8]");
    assert_string_equal(runs_column(runs_records("run", "padding"), "step"), "[4,8]");
}

static void a_second_process_is_turned_away(void **state) {
    (void)state;
    assert_fails(1, "run is in use",
                 ENDLESS "--out run & " UNTIL("[ -s run/metrics.jsonl ]") RESUME
                 "run --stop-after 1; status=$?; kill $!; wait; exit $status");
    go_on_and_compare_with_a_straight_run();
}

static void a_damaged_checkpoint_is_named_and_the_one_before_used(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out straight && " TRAIN "--out run --checkpoint-every 2 --stop-after 6");
    flip_bit("run/step-00000006/optimizer.safetensors", -5);
    assert_shell(0, "truncate -s 999 run/step-00000004/model.safetensors && " RESUME "run");
    assert_contains(shell_errors(), "step-00000006/optimizer.safetensors");
    assert_contains(shell_errors(), "step-00000004/model.safetensors");
    assert_contains(shell_output(), "resumed after step 2");
    assert_same_training("run", "straight");
    assert_string_equal(runs_column(runs_records("run", "val"), "step"), "[1,2,3,4,5,6,7,8]");
}

static void a_failed_write_is_named_and_prunes_nothing(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--out straight && " TRAIN QUIET "--out run --keep 1 --stop-after 3");
    assert_fails(1, "safetensors: File too large", "ulimit -f 128; " RESUME "run"); /* 64 KiB */
    assert_int_equal(runs_saved_step("run"), 3);
    assert_shell(0, RESUME "run");
    assert_same_training("run", "straight");
}

static void a_closed_pipe_stops_nothing(void **state) {
    (void)state;
    const char *line = TRAIN QUIET "--steps 2000 --layers 1 --batch 1"; /* prints more than a pipe holds */
    assert_shell(0, "%s --out straight && %s --out run | head -n 1 && grep -q finished run/train.log", line, line);
    assert_same_training("run", "straight");
}

static void only_the_runs_own_old_checkpoints_are_pruned(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--out run --checkpoint-every 1 --keep 2 --stop-after 3 && cd run && "
                                "cp -r step-00000003 step-00000003_backup && touch step-00000099");
    assert_shell(0, RESUME "run >/dev/null && cd run && echo step-*");
    assert_string_equal(shell_output(), "step-00000003_backup step-00000007 step-00000008 step-00000099\n");
}

static void a_run_inside_its_own_data_folder_resumes(void **state) {
    (void)state;
    assert_shell(0, TRAIN_ON(".") "--out run --stop-after 4 && " RESUME "run");
    assert_int_equal(runs_saved_step("run"), 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        runs_test(a_run_inside_its_own_data_folder_resumes),
        runs_test(stopping_at_every_step_changes_nothing),
        runs_test(a_spike_is_logged_and_skipped_just_after_a_resume_too),
        runs_test(every_row_is_read_once_an_epoch_across_a_resume),
        runs_test(what_would_change_the_training_is_refused_by_name),
        runs_test(a_resume_may_bring_validation_data),
        runs_test(another_batch_reads_the_same_rows),
        runs_test(a_resume_may_come_from_another_folder_with_other_threads),
        runs_test(data_behind_a_link_keeps_its_name),
        runs_test(one_line_serves_a_requeued_job_and_a_finished_run_is_left_alone),
        runs_test(a_signal_saves_the_step_and_sets_the_status),
        runs_test(signals_in_the_middle_of_a_matmul_disturb_nothing),
        runs_test(a_kill_between_saves_or_within_one_loses_nothing),
        runs_test(a_round_of_samples_cut_short_is_recorded_once),
        runs_test(a_second_process_is_turned_away),
        runs_test(a_damaged_checkpoint_is_named_and_the_one_before_used),
        runs_test(a_failed_write_is_named_and_prunes_nothing),
        runs_test(a_closed_pipe_stops_nothing),
        runs_test(only_the_runs_own_old_checkpoints_are_pruned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
