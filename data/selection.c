#include "data/selection.h"

#include "base/memory.h"

/* Files that are left out for one reason. */
typedef struct {
    const char *reason;
    const char *first;
    int64_t count;
} Omission;

static void omit(Omission *omission, const Input *file) {
    if (omission->count++ == 0) omission->first = file->path;
}

static void remark_on(Selection *selection, const Omission *omission) {
    if (omission->count == 0) return;
    AUTO_FREE char *name = inputs_name(omission->first, omission->count);
    arrput(selection->remarks, memory_format("%s: %s", name, omission->reason));
}

static void notice_skipped(const Inputs *inputs) {
    if (arrlen(inputs->skipped) == 0) return;
    AUTO_FREE char *name = inputs_name(inputs->skipped[0], arrlen(inputs->skipped));
    notice("skipped %s; to read such files, name them or use a quoted glob", name);
}

static bool has_split(const Input *first, const Input *end, Split split) {
    while (first < end && first->split != split) first++;
    return first < end;
}

Status select_for_evaluation(char *const *arguments, const InputSearch *search, Selection *selection) {
    AUTO(inputs_close) Inputs inputs = {0};
    AUTO(file_set_close) FileSet taken = {0};
    Omission other_splits = {.reason = "not the validation part of its folder"};
    Omission repeats = {.reason = "named twice"};
    EACH (argument, arguments) {
        int64_t before = arrlen(inputs.files);
        TRY(inputs_find(*argument, search, &inputs));
        const Input *first = inputs.files + before, *end = inputs.files + arrlen(inputs.files);
        Split wanted = has_split(first, end, SPLIT_VAL) ? SPLIT_VAL : SPLIT_TEST;
        for (const Input *file = first; file < end; file++) {
            if (file->split != SPLIT_NONE && file->split != wanted)
                omit(&other_splits, file);
            else if (!file_set_add(&taken, file->path) && search->rules != RULES_OF_FORMAT_1)
                omit(&repeats, file);
            else
                inputs_append(&selection->val, file);
        }
    }
    notice_skipped(&inputs);
    remark_on(selection, &other_splits);
    remark_on(selection, &repeats);
    return OK;
}

/* The state of choosing the training files: the files seen so far, and those left out for each reason. */
typedef struct {
    const SelectionRequest *request;
    FileSet val, other_splits, named, taken;
    Omission as_val, as_source, as_test, as_unused_val, repeats;
} Choosing;

static void choosing_close(Choosing *choosing) {
    file_set_close(&choosing->val);
    file_set_close(&choosing->other_splits);
    file_set_close(&choosing->named);
    file_set_close(&choosing->taken);
}

static bool is_for_training(const Input *file) { return file->split != SPLIT_VAL && file->split != SPLIT_TEST; }

static Status choose_val(const SelectionRequest *request, const Input *files, Selection *selection) {
    if (request->val) {
        TRY(select_for_evaluation(request->val, &request->search, selection));
        memory_free_strings_at(&selection->remarks); /* the header's line on what is held out says it all */
        return OK;
    }
    AUTO(file_set_close) FileSet taken = {0};
    EACH (file, files)
        if (file->split == SPLIT_VAL &&
            (file_set_add(&taken, file->path) || request->search.rules == RULES_OF_FORMAT_1))
            inputs_append(&selection->val, file);
    return OK;
}

/* Takes or leaves out a file whose name does not mark it as a validation or test split. */
static Status choose_training_file(Choosing *choosing, const Input *file, Selection *selection) {
    const SelectionRequest *request = choosing->request;
    bool is_val = file_set_has_copy(&choosing->val, file->path);
    if (request->search.rules == RULES_OF_FORMAT_1) {
        if (is_val)
            notice("this run began by training on %s, so the validation loss is not a held-out one", file->path);
        inputs_append(&selection->train, file);
        return OK;
    }
    bool holds_val = !request->resumes && !is_val && selection->val && input_kind(file->path) != INPUT_SHARD &&
                     file_contains(file->path, selection->val[0].path);
    bool is_source = holds_val && file->split == SPLIT_UNMARKED;
    if (holds_val && !is_source)
        notice("%s holds the text of %s, so the validation loss is not a held-out one", file->path,
               selection->val[0].path);
    if (request->resumes ? file_is_among(file->path, request->left_out) : is_val || is_source) {
        omit(is_source ? &choosing->as_source : &choosing->as_val, file);
        arrput(selection->left_out, file_digest(file->path));
    } else if (is_val) {
        return fail_usage("the run trains on %s, so that cannot be its validation data", input_name(file->path));
    } else if ((file->is_named || !file_set_has(&choosing->other_splits, file->path)) &&
               file_set_add(&choosing->taken, file->path)) {
        inputs_append(&selection->train, file);
    } else {
        omit(&choosing->repeats, file);
    }
    return OK;
}

static Status choose_train(Choosing *choosing, const Input *files, Selection *selection) {
    EACH (file, selection->val) file_set_add(&choosing->val, file->path);
    EACH (file, files) {
        if (!is_for_training(file)) file_set_add(&choosing->other_splits, file->path);
        if (file->is_named) file_set_add(&choosing->named, file->path);
    }
    EACH (file, files) {
        if (is_for_training(file))
            TRY(choose_training_file(choosing, file, selection));
        else if (!file_set_has(&choosing->val, file->path) && !file_set_has(&choosing->named, file->path))
            omit(file->split == SPLIT_TEST ? &choosing->as_test : &choosing->as_unused_val, file);
    }
    if (selection->train) return OK;
    return fail_usage("%s holds the validation data, which leaves nothing to train on. Without --val, a part of the "
                      "text is held out",
                      input_name(files[0].path));
}

Status select_for_training(const SelectionRequest *request, Selection *selection) {
    AUTO(inputs_close) Inputs inputs = {0};
    EACH (argument, request->data) TRY(inputs_find(*argument, &request->search, &inputs));
    if (!inputs.files) return fail_usage("no data was named");
    notice_skipped(&inputs);
    TRY(choose_val(request, inputs.files, selection));

    AUTO(choosing_close)
    Choosing choosing = {
        .request = request,
        .as_val = {.reason = "validation text, which is not trained on"},
        .as_source = {.reason = "it holds the validation text, as the source of the split would"},
        .as_test = {.reason = "a test split, which is not used; to train on such a file, name it by itself"},
        .as_unused_val = {.reason = "a validation split, which --val replaces"},
        .repeats = {.reason = "a second name for a file that is counted already"}};
    TRY(choose_train(&choosing, inputs.files, selection));
    const Omission *omissions[] = {&choosing.as_val, &choosing.as_source, &choosing.as_test, &choosing.as_unused_val,
                                   &choosing.repeats};
    for (int i = 0; i < COUNT_OF(omissions); i++) remark_on(selection, omissions[i]);
    return OK;
}

void selection_close(Selection *selection) {
    inputs_free(&selection->train);
    inputs_free(&selection->val);
    arrfree(selection->left_out);
    memory_free_strings_at(&selection->remarks);
}

void selection_notice(const Selection *selection) {
    EACH (remark, selection->remarks) notice("left out %s", *remark);
}

static bool may_hold_records(const Input *files) {
    EACH (file, files)
        if (input_kind(file->path) != INPUT_TEXT && input_kind(file->path) != INPUT_SHARD) return true;
    return false;
}

Status selection_check_field(const Selection *selection, const char *field, const bool *found_records) {
    if (found_records ? *found_records : may_hold_records(selection->train) || may_hold_records(selection->val))
        return OK;
    const Input *files = selection->train ? selection->train : selection->val;
    AUTO_FREE char *name = inputs_name(files[0].path, arrlen(files));
    return fail_usage("--field %s picks a field of JSON, CSV or TSV records, and there are none in %s", field, name);
}
