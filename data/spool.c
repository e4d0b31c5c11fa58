#include "data/spool.h"

#include <unistd.h>

#include "base/files.h"
#include "base/memory.h"

Status spool_open(const char *folder, Spool *spool) {
    Path path = path_join(folder, ".ingot-tokens-XXXXXX");
    int descriptor = mkstemp(path.text);
    if (descriptor < 0) return fail_errno("cannot create a temporary file in %s", folder);
    unlink(path.text);
    *spool = (Spool){.file = fdopen(descriptor, "w+"), .folder = folder};
    return spool->file ? OK : fail_errno("cannot open a temporary file in %s", folder);
}

void spool_close(Spool *spool) { file_close_at(&spool->file); }

static Status write_tokens(void *context, int64_t file, const Token *tokens, size_t count) {
    (void)file;
    Spool *spool = context;
    if (fwrite(tokens, sizeof *tokens, count, spool->file) != count || fflush(spool->file))
        return fail_errno("cannot write the tokens to a temporary file in %s", spool->folder);
    spool->tokens += (int64_t)count;
    for (size_t i = 0; i < count; i++) spool->documents += tokens[i] == spool->end_of_text;
    return OK;
}

Status spool_append(Spool *spool, const Documents *documents) {
    spool->end_of_text = tokenizer_end_of_text(documents->tokenizer);
    return documents_encode(documents, write_tokens, spool);
}
