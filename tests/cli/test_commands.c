#include "tests/support/runs.h"

static void every_command_has_help_and_wrong_usage_has_status_2(void **state) {
    (void)state;
    const char *const commands[] = {"", "train", "sample", "eval", "prepare", "tokenize", "quantize", "plot", "bench"};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        assert_shell(0, "ingot %s --help", commands[i]);
        assert_contains(shell_output(), "Usage");
        assert_fails(2, "--nonsense", "ingot %s --nonsense", commands[i]);
        assert_string_equal(shell_output(), "");
    }
    assert_fails(2, "--out", "ingot train --data text.txt");
    assert_fails(2, "--from", "ingot sample");
    assert_fails(2, "--hellaswag", "ingot eval --from run");
}

static void bad_options_and_files_are_named_and_leave_no_folder(void **state) {
    (void)state;
    runs_write_shard("whole.bin", 0, 100);
    write_text("page.bin", "<!DOCTYPE html><html><body>404: not found, which takes a few more words</body></html>\n");
    assert_shell(0, "head -c 1100 whole.bin >cut.bin && cp whole.bin id.bin && "
                    "printf '\\377\\377' | dd of=id.bin bs=1 seek=1038 conv=notrunc && " TRAIN QUIET "--out model");
    const struct {
        int status;
        const char *options, *message;
    } cases[] = {
        {2, "--heads 3", "heads"},
        {2, "--steps 0", "--steps takes"},
        {2, "--lr nan", "--lr takes"},
        {2, "--min-lr 1", "above --lr"},
        {2, "--tokens-per-step 100", "not a multiple"},
        {2, "--schedule linear", "cosine|wsd|constant"},
        {2, "--max-memory lots", "300M"},
        {2, "--prompt 'longer than the context'", "no room"},
        {2, "--resume other", "different folders"},
        {1, "--data missing.txt", "missing.txt"},
        {1, "--val missing.txt", "missing.txt"},
        {1, "--hellaswag text.txt", "text.txt"},
        {1, "--init ./missing", "missing"},
        {1, "--data page.bin", "page.bin is not a token shard: it is an HTML page"},
        {1, "--data cut.bin", "cut.bin is cut short"},
        {1, "--data model/latest/model.safetensors", "model.safetensors"},
        {1, "--data id.bin", "id.bin: id 65535 at token offset 7"},
        {1, "--val id.bin", "id.bin: id 65535 at token offset 7"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(cases[i].status, cases[i].message, TRAIN "--out run %s", cases[i].options);
        assert_string_equal(shell_output(), "");
        assert_false(path_exists("run") || path_exists("other"));
    }
    assert_fails(1, "no such folder", RESUME "run");
    assert_fails(2, "not a run folder", RESUME "model/latest");
}

static void plot_draws_the_report_again(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out run && mv run/report.png first.png && ingot plot run && cmp first.png run/report.png");
    assert_fails(1, "metrics.jsonl", "ingot plot .");
}

static void bench_times_training_and_each_sampler(void **state) {
    (void)state;
    assert_shell(0, "ingot bench " SMALL "--batch 4 --steps 1 --json");
    const json_t *rows = runs_printed("bench");
    assert_string_equal(runs_column(rows, "what"), "[\"train\",\"padded\",\"fitted\",\"cached\"]");
    for (int i = 0; i < 4; i++) assert_true(runs_number(rows, i, "ms") > 0 && runs_number(rows, i, "tokens_per_s") > 0);
    assert_shell(0, "ingot bench " SMALL "--batch 4 --seq 64 --sweep sweep.png --json && test -s sweep.png");
    assert_string_equal(runs_column(runs_printed("bench"), "seq"), "[64,32,64,32]");
}

static void results_that_cannot_be_written_fail_but_training_outlives_its_console(void **state) {
    (void)state;
    assert_shell(0, "{ " TRAIN "--out run --steps 1000; echo $? >status; } | true; exit $(cat status)");
    assert_int_equal(runs_saved_step("run"), 1000);
    assert_fails(1, "stdout", SAMPLE "--from run >/dev/full");
    assert_fails(1, "stdout", EVAL "--from run --data text.txt >/dev/full");
    assert_fails(1, "stdout", "ingot bench " SMALL "--sampler cached >/dev/full");
}

static void a_closed_stdout_does_not_spill_into_the_runs_files(void **state) {
    (void)state;
    assert_shell(0, TRAIN "--out straight && " TRAIN "--out run <&- >&- 2>&- && test ! -s run/.lock");
    assert_same_training("run", "straight");
    assert_shell(0, "test $(wc -l <run/train.log) = $(wc -l <straight/train.log)");
}

static void quantize_fills_the_working_directory_without_replacing_it(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--out run && mkdir int8 && cd int8 && ingot quantize --from ../run --out . && " SAMPLE
                                "--from .");
    assert_entries("int8", "config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json");
}

/* Asked to, libgomp shows its settings each time that it is loaded. */
static int count_starts(const char *variables, const char *command) {
    assert_shell(0, "env -u OMP_WAIT_POLICY -u GOMP_SPINCOUNT OMP_DISPLAY_ENV=verbose %s %s", variables, command);
    int starts = 0;
    for (const char *at = shell_errors(); (at = strstr(at, "GOMP_SPINCOUNT = ")); at++) starts++;
    return starts;
}

static void only_commands_that_run_a_model_start_again_to_limit_spinning(void **state) {
    (void)state;
    const char *const with_model[] = {TRAIN QUIET "--out run", SAMPLE "--from run", EVAL "--from run --data text.txt",
                                      "ingot quantize --from run --out int8",
                                      "ingot bench " SMALL "--batch 4 --steps 1"};
    for (int i = 0; i < COUNT_OF(with_model); i++) {
        assert_int_equal(count_starts("", with_model[i]), 2);
        assert_contains(shell_errors(), "GOMP_SPINCOUNT = '3000'");
    }
    const char *const without[] = {"ingot --version", "ingot train --help", "ingot plot run",
                                   "ingot tokenize --tokenizer bytes",
                                   "ingot prepare text.txt --tokenizer bytes --out shards"};
    for (int i = 0; i < COUNT_OF(without); i++) assert_int_equal(count_starts("", without[i]), 1);
    assert_int_equal(count_starts("GOMP_SPINCOUNT=7", SAMPLE "--from run"), 1);
    assert_int_equal(count_starts("OMP_WAIT_POLICY=active", SAMPLE "--from run"), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        runs_test(every_command_has_help_and_wrong_usage_has_status_2),
        runs_test(bad_options_and_files_are_named_and_leave_no_folder),
        runs_test(plot_draws_the_report_again),
        runs_test(bench_times_training_and_each_sampler),
        runs_test(results_that_cannot_be_written_fail_but_training_outlives_its_console),
        runs_test(a_closed_stdout_does_not_spill_into_the_runs_files),
        runs_test(quantize_fills_the_working_directory_without_replacing_it),
        runs_test(only_commands_that_run_a_model_start_again_to_limit_spinning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
