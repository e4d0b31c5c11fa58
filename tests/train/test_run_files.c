/* A run loses no file that it did not write, and resumes in all the places where people put one. */
#include "tests/support/runs.h"

#define ENDLESS TRAIN QUIET "--steps 1000000 --log-every 0 "

static void a_copied_latest_is_resumed_from(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out straight && " TRAIN "--out old --stop-after 4 && mkdir run && "
                          "cp -rL old/latest old/metrics.jsonl run && " TRAIN "--resume run");
    assert_contains(shell_output(), "resumed after step 4");
    assert_same_training("run", "straight");
    assert_shell(0, "diff -r old/latest/ run/latest.replaced");
}

static void a_run_whose_checkpoints_are_gone_is_not_restarted_over_its_metrics(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out run && cp run/metrics.jsonl before && rm -r run/step-*");
    assert_fails(1, "run/latest", TRAIN "--resume run");
    assert_shell(0, "cmp before run/metrics.jsonl && rm run/latest && " TRAIN "--resume run");
    assert_contains(shell_errors(), "run/metrics.jsonl.replaced");
    assert_shell(0, "cmp before run/metrics.jsonl.replaced");
    assert_string_equal(runs_column(runs_records("run", "train"), "step"), "[1,2,3,4,5,6,7,8]");
}

static void a_report_that_is_not_ours_is_kept(void **state) {
    (void)state;
    assert_shell(0,
                 "mkdir run && echo mine >run/report.png && " TRAIN "--out run --checkpoint-every 1 && ingot plot run");
    assert_shell(0, "cat run/report.png.*");
    assert_string_equal(shell_output(), "mine\n");
    flip_bit("run/report.png", 100);
    assert_shell(0, "cp run/report.png edited && ingot plot run && cmp edited run/report.png.replaced-2");
}

static void a_copy_made_of_hard_links_leaves_its_original_alone(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out run --stop-after 4 && cp -a run before && cp -al run copy && " RESUME
                          "copy --keep 1 && diff -r run before");
}

static void another_runs_checkpoints_are_neither_pruned_nor_resumed(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out straight && " TRAIN "--out run --stop-after 3 && " TRAIN
                          "--out other --seed 2 --checkpoint-every 1 --keep 0 && cp -r other/step-0000000[15] run");
    assert_shell(0, RESUME "run --keep 1 >/dev/null && cd run && echo step-*");
    assert_contains(shell_errors(), "run/step-00000005 belongs to another run");
    assert_string_equal(shell_output(), "step-00000001 step-00000005 step-00000008\n");
    assert_same_training("run", "straight");
}

static void a_run_follows_its_folder_and_leaves_the_next_one_of_that_name_alone(void **state) {
    (void)state;
    assert_shell(143, ENDLESS "--out run --keep 1 --checkpoint-every 20 & old=$!; " UNTIL(
                          "[ -e run/latest ]") "mv run moved; " TRAIN
                                               "--out run >/dev/null; cp -a run before; kill $old; wait $old");
    assert_contains(shell_output(), "/moved\n");
    assert_shell(0, "diff -r run before");
    assert_int_equal(runs_saved_step("moved"), json_array_size(runs_records("moved", "train")));
}

static void a_shard_that_is_overwritten_ends_the_run_with_its_last_step_saved(void **state) {
    (void)state;
    runs_write_shard("first.bin", 0, 5000);
    runs_write_shard("second.bin", 5000, 5000);
    const char *line = TRAIN_ON("a.bin") QUIET "--steps 1000000 --log-every 0 --checkpoint-every 0";
    assert_fails(1, "a.bin was changed",
                 "cp first.bin a.bin; %s --out run & " UNTIL("[ -s run/metrics.jsonl ]") "cp second.bin a.bin; wait $!",
                 line);
    int end = runs_saved_step("run") + 2;
    assert_shell(0, "cp first.bin a.bin && " RESUME "run --stop-after %d && %s --out straight --stop-after %d", end,
                 line, end);
    assert_same_training("run", "straight");
}

static void a_batch_that_was_never_given_gives_way_to_less_memory(void **state) {
    (void)state;
    const char *line = "ingot train --data text.txt " SMALL QUIET "--layers 8 --seq 64 --steps 3";
    assert_shell(0, "%s --out run --stop-after 1 && " RESUME "run --max-memory 3M --stop-after 2", line);
    assert_contains(shell_output(), "as 8 x (8, 64)");
    assert_shell(0, RESUME "run");
    assert_contains(shell_output(), "as 8 x (8, 64)"); /* it stays, as another would round differently */
    assert_shell(0, "%s --out given --batch 64 --stop-after 1", line);
    assert_fails(1, "--batch 8 fits", RESUME "given --max-memory 3M");
}

static void any_name_of_a_folder_or_a_file_resumes(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out straight && mkdir 'p[1]' '{a,b}*' p1 && echo wrong >p1/a.txt");
    const char *const places[][3] = {
        {"p[1]", "a.txt", "*.txt"}, {"{a,b}*", "a.txt", "a.*"}, {".", "caf\xE9.txt", "caf\xE9.txt"}};
    for (int i = 0; i < COUNT_OF(places); i++) {
        assert_shell(0,
                     "rm -rf run && top=$PWD && cd '%s' && cp \"$top\"/text.txt '%s' && " TRAIN_ON(
                         "'%s'") "--out \"$top\"/run --stop-after 3 && cd \"$top\" && " RESUME "run",
                     places[i][0], places[i][1], places[i][2]);
        assert_same_training("run", "straight");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        runs_test(a_copied_latest_is_resumed_from),
        runs_test(a_run_whose_checkpoints_are_gone_is_not_restarted_over_its_metrics),
        runs_test(a_report_that_is_not_ours_is_kept),
        runs_test(a_copy_made_of_hard_links_leaves_its_original_alone),
        runs_test(another_runs_checkpoints_are_neither_pruned_nor_resumed),
        runs_test(a_run_follows_its_folder_and_leaves_the_next_one_of_that_name_alone),
        runs_test(a_shard_that_is_overwritten_ends_the_run_with_its_last_step_saved),
        runs_test(a_batch_that_was_never_given_gives_way_to_less_memory),
        runs_test(any_name_of_a_folder_or_a_file_resumes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
