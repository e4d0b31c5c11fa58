#include "checkpoints/quantized.h"

#include <libgen.h>
#include <unistd.h>

#include "base/memory.h"
#include "checkpoints/config_json.h"
#include "checkpoints/layouts.h"
#include "model/int8.h"

Status quantized_check_folder(const char *folder) {
    AUTO_STRINGS char **names = NULL;
    if (path_exists(folder)) TRY(folder_list(folder, &names));
    return names ? fail("%s is not empty; choose another --out", folder) : OK;
}

static Status write_files(const char *folder, const Config *config, const Params *params, const float *weights,
                          const Tokenizer *tokenizer) {
    AUTO_ARRAY OutgoingTensor *tensors = NULL;
    EACH (param, params->list) {
        const float *start = weights + param->offset;
        if (!param->record_bytes) arrput(tensors, ((OutgoingTensor){WEIGHTS_PREFIX, *param, STORED_F32, start}));
        for (Int8Part which = 0; param->record_bytes && which < INT8_PARTS; which++) {
            Param part = int8_part(param, which);
            arrput(tensors, ((OutgoingTensor){WEIGHTS_PREFIX, part, stored_type_of_part(which),
                                              (const char *)start + part.offset}));
        }
    }
    uint64_t checksum;
    TRY(folder_create(folder));
    TRY(safetensors_write_tensors(path_join(folder, WEIGHTS_FILE).text, tensors, &checksum));
    TRY(config_json_write(folder, config, tokenizer ? tokenizer_end_of_text(tokenizer) : config->vocab - 1));
    if (tokenizer) TRY(tokenizer_save(tokenizer, folder));
    return folder_sync(folder);
}

Status quantized_write(const char *folder, const Config *config, const Params *params, const float *weights,
                       const Tokenizer *tokenizer) {
    Path whole;
    TRY(folder_create(folder));
    if (!realpath(folder, whole.text)) return fail_errno("cannot create %s", folder);
    Path partial = path_format("%s.partial-%d", whole.text, (int)getpid());
    Status status = write_files(partial.text, config, params, weights, tokenizer);
    if (status == OK && rename(partial.text, whole.text)) status = fail_errno("cannot create %s", folder);
    if (status == OK) return folder_sync(dirname(whole.text));
    AUTO_FREE char *cause = memory_format("%s", status_message());
    folder_remove(partial.text);
    return fail("%s", cause);
}
