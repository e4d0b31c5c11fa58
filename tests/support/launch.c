#include "tests/support/launch.h"

void require_mpi(void) {
    if (shell("find \"$BUILD_FOLDER\" \"$BUILD_FOLDER/../lib\" -maxdepth 2 -name libingot-mpi.so | grep . && mpirun "
              "--version | grep 'Open MPI'"))
        skip_without("Open MPI");
    assert_shell(0, "for i in 0 1 2 3 0 1 2; do echo '{\"ctx\": \"the\", \"endings\": [\"a\", \"cat\", \"e e\", "
                    "\"zq\"], \"label\": '$i'}'; done >items.jsonl");
}

void assert_follows(const char *run, const char *other, double tolerance) {
    const char *const fields[][2] = {{"train", "loss"}, {"train", "grad_norm"},    {"val", "loss"},
                                     {"val", "tokens"}, {"hellaswag", "acc_norm"}, {"sample", "step"}};
    for (int i = 0; i < COUNT_OF(fields); i++) {
        const json_t *ours = runs_records(run, fields[i][0]), *theirs = runs_records(other, fields[i][0]);
        assert_true(json_array_size(ours) && json_array_size(ours) == json_array_size(theirs));
        for (size_t at = 0; at < json_array_size(ours); at++)
            assert_near(runs_number(ours, at, fields[i][1]), runs_number(theirs, at, fields[i][1]), tolerance);
    }
}
