#include "train/pretrained.h"

#include "base/memory.h"
#include "data/dataset.h"

static Status check_is_models_own(const Tokenizer *tokenizer, const char *name, const char *folder) {
    AUTO(tokenizer_close) Tokenizer *own = NULL;
    TRY(tokenizer_open_folder(folder, &own));
    if (tokenizer_fingerprint(own) == tokenizer_fingerprint(tokenizer)) return OK;
    return fail_usage("--tokenizer %s is not the one that the model was trained with (%s, in %s)", name,
                      tokenizer_name(own), folder);
}

Status choose_tokenizer(const Settings *settings, const Source *source, Tokenizer **tokenizer) {
    const char *own = source ? source_tokenizer_folder(source) : NULL;
    Path recorded;
    if (settings->tokenizer) {
        TRY(source_open_tokenizer(settings->tokenizer, tokenizer));
        if (own) TRY(check_is_models_own(*tokenizer, settings->tokenizer, own));
    } else if (own || dataset_find_tokenizer(settings->data, &recorded)) {
        TRY(tokenizer_open_folder(own ? own : recorded.text, tokenizer));
    } else {
        TRY(source_open_tokenizer("gpt2", tokenizer));
    }
    if (source && tokenizer_size(*tokenizer) > source_config(source)->vocab)
        return fail("the %s tokenizer has %d ids and the model only %d; name its own with --tokenizer",
                    tokenizer_name(*tokenizer), tokenizer_size(*tokenizer), source_config(source)->vocab);
    return OK;
}

Status choose_seq(Settings *settings, const Config *config) {
    if (!settings->seq) settings->seq = (int)smaller(config->context, DEFAULT_SEQ);
    if (settings->seq <= config->context) return OK;
    return fail_usage("--seq %d is past the model's context of %d tokens", settings->seq, config->context);
}

static Status read_weight(void *source, const Param *param, float *values) {
    return source_read(source, param, values);
}

Status load_weights(Model *model, Source *source) { return model_fill(model, SPACE_WEIGHTS, read_weight, source); }
