#include "train/pretrained.h"

#include "base/memory.h"
#include "data/dataset.h"

static Status check_agrees(const char *name, const Source *source, const Tokenizer *own) {
    AUTO(tokenizer_close) Tokenizer *named = NULL;
    Status opened = source_open_tokenizer_for(name, source, &named);
    /* A resume needs nothing from the --tokenizer folder. An earlier ingot may have read less of that folder than this
     * one does, so it need only agree in its merges, and need not open at all. */
    if (source_is_resumed(source) && opened != OK) notice("%s; the checkpoint's tokenizer is used", status_message());
    if (source_is_resumed(source) && (opened != OK || tokenizer_has_merges_of(own, named))) return OK;
    TRY(opened);
    if (tokenizer_reads_ids_of(own, named)) return OK;
    return fail_usage("--tokenizer %s is not the one that the model was trained with (%s, in %s)", name,
                      tokenizer_name(own), source_tokenizer_folder(source));
}

/* Tokenizers often have added tokens with no embedding in the model, which is harmless until a text contains one. */
static Status check_fits(const Tokenizer *tokenizer, bool needs_end_of_text, int vocab) {
    int needed =
        (int)larger(tokenizer_ordinary_size(tokenizer), needs_end_of_text ? tokenizer_end_of_text(tokenizer) + 1 : 0);
    if (needed <= vocab) return OK;
    return fail("the %s tokenizer has %d ids and the model only %d; name its own with --tokenizer, or resize its "
                "embeddings in transformers",
                tokenizer_name(tokenizer), needed, vocab);
}

static bool is_plain_gpt2(const Tokenizer *tokenizer) {
    return !strcmp(tokenizer_name(tokenizer), "gpt2") &&
           tokenizer_size(tokenizer) == tokenizer_end_of_text(tokenizer) + 1;
}

Status choose_tokenizer(const Settings *settings, const Source *source, Tokenizer **tokenizer) {
    const char *own = source ? source_tokenizer_folder(source) : NULL;
    Path recorded;
    if (settings->tokenizer && !own) {
        TRY(source_open_tokenizer_for(settings->tokenizer, source, tokenizer));
    } else if (own || dataset_find_tokenizer(settings->data, &recorded)) {
        TRY(tokenizer_open_folder(own ? own : recorded.text, tokenizer));
        /* prepare records GPT-2's by default, which says nothing about this model. */
        if (source && !own && is_plain_gpt2(*tokenizer)) TRY(source_check_fits_gpt2_tokenizer(source));
    } else {
        if (source) TRY(source_check_fits_gpt2_tokenizer(source));
        TRY(source_open_tokenizer("gpt2", tokenizer));
    }
    if (!source) {
        tokenizer_drop_opening_and_closing(*tokenizer); /* a new model has no use for them */
        return OK;
    }
    if (settings->tokenizer && own) TRY(check_agrees(settings->tokenizer, source, *tokenizer));
    return check_fits(*tokenizer, !own || settings->data, source_config(source)->vocab);
}

Status choose_seq(Settings *settings, const Config *config) {
    if (!settings->seq) settings->seq = (int)smaller(config->context, DEFAULT_SEQ);
    if (settings->seq <= config->context) return OK;
    return fail_usage("--seq %d is past the model's context of %d tokens", settings->seq, config->context);
}
