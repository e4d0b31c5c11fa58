#include "data/prepare.h"

#include "base/memory.h"
#include "base/text.h"
#include "checkpoints/source.h"
#include "cli/commands.h"

Status command_prepare(Options *options) {
    const Settings *settings = &options->run;
    if (!options->out) return fail_usage("prepare needs --out DIR");
    AUTO(tokenizer_close) Tokenizer *tokenizer = NULL;
    TRY(source_open_tokenizer(settings->tokenizer ? settings->tokenizer : "gpt2", &tokenizer));

    Preparation preparation = {.arguments = options->arguments,
                               .folder = options->out,
                               .field = settings->field,
                               .tokenizer = tokenizer,
                               .val_fraction = settings->val_fraction,
                               .field_is_given = settings->field_is_given,
                               .shard_tokens = PREPARE_SHARD_TOKENS};
    Prepared prepared;
    TRY(prepare_shards(&preparation, &prepared));
    AUTO_FREE char *folder = text_printable(options->out, strlen(options->out));
    printf("%s: %s training and %s validation tokens in %s shard%s, from %s document%s, %s tokenizer\n", folder,
           text_count(prepared.train_tokens).text, text_count(prepared.val_tokens).text,
           text_count(prepared.shards).text, prepared.shards == 1 ? "" : "s", text_count(prepared.documents).text,
           prepared.documents == 1 ? "" : "s", tokenizer_name(tokenizer));
    return OK;
}
