#include "base/memory.h"
#include "checkpoints/source.h"
#include "cli/commands.h"
#include "data/ids.h"

Status command_tokenize(Options *options) {
    AUTO(tokenizer_close) Tokenizer *tokenizer = NULL;
    TRY(source_open_tokenizer(options->run.tokenizer ? options->run.tokenizer : "gpt2", &tokenizer));
    return (options->decode ? ids_decode : ids_encode)(tokenizer, "-", stdout);
}
