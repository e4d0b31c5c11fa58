/* llm.c's model file: a header, then every tensor with no gaps, matrices as (out, in). */
#include "base/memory.h"
#include "base/text.h"
#include "checkpoints/formats/foreign.h"
#include "checkpoints/formats/layouts.h"
#include "data/readers/signature.h"

enum { LLMC_FP32 = 3, LLMC_BF16 = 5 }; /* versions */

typedef struct {
    int32_t magic, version, context, vocab, layers, heads, width, padded_vocab;
} LlmcHeader;

static Status read_llmc_header(const StoredFile *file, LlmcHeader *header, Config *config) {
    const char *path = file->path.text;
    if (file->size >= (int64_t)sizeof *header) TRY(stored_read_bytes(file, 0, sizeof *header, header));
    if (header->magic != LLMC_WEIGHTS) {
        TRY(foreign_refuse_file(path, FOREIGN_MODEL));
        return fail("%s is not an llm.c model file; for a Hugging Face model, name its folder", path);
    }
    if (header->version != LLMC_FP32 && header->version != LLMC_BF16)
        return fail("%s has version %d of llm.c's format; ingot reads 3 and 5", path, header->version);
    *config = (Config){.vocab = header->vocab,
                       .context = header->context,
                       .layers = header->layers,
                       .heads = header->heads,
                       .width = header->width,
                       .inner = (int)(4U * header->width),
                       .norm_epsilon = 1e-5F};
    if (config_check(config)) return fail_within("%s", path);
    return header->padded_vocab >= header->vocab ? OK : fail("%s: the padded vocabulary is too small", path);
}

/* Returns our index of the parameter at `position` in llm.c's order, which groups by kind and then by layer. */
static int llmc_param_at(int position, int layers) {
    int within = position - PARAM_FIRST_BLOCK;
    if (within < 0 || within >= layers * BLOCK_PARAMS) return position;
    return PARAM_FIRST_BLOCK + within % layers * BLOCK_PARAMS + within / layers;
}

Status layout_open_llmc(const char *path, Layout *layout) {
    LlmcHeader header = {0};
    TRY(stored_open(path, &layout->file));
    TRY(read_llmc_header(layout->file, &header, &layout->config));
    layout->params = params_open(&layout->config);
    arrsetlen(layout->stored, arrlenu(layout->params.list));

    StoredType type = header.version == LLMC_FP32 ? STORED_F32 : STORED_BF16;
    int64_t offset = LLMC_HEADER_BYTES;
    for (int position = 0; position < arrlen(layout->stored); position++) {
        int index = llmc_param_at(position, header.layers);
        const Param *param = &layout->params.list[index];
        bool transposed = param->role == ROLE_MATRIX || param->role == ROLE_PROJECTION;
        layout->stored[index] =
            (Stored){.file = layout->file, .offset = offset, .type = type, .transposed = transposed};
        offset += (index == PARAM_TOKENS ? header.padded_vocab : param->rows) * param->cols * stored_type_bytes(type);
    }
    if (offset == layout->file->size) return OK;
    return fail("%s has %s bytes, and its header implies %s", path, text_count(layout->file->size).text,
                text_count(offset).text);
}
