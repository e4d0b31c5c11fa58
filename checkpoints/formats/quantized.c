#include "checkpoints/formats/quantized.h"

#include <sys/stat.h>

#include "base/memory.h"
#include "checkpoints/formats/config_json.h"
#include "checkpoints/formats/layouts.h"
#include "model/int8.h"

Status quantized_check_folder(const char *folder) {
    AUTO_STRINGS char **names = NULL;
    if (path_exists(folder)) TRY(folder_list(folder, &names));
    return names ? fail("%s is not empty: it holds %s. Choose another --out", folder, names[0]) : OK;
}

static Status write_files(const char *folder, const Config *config, const Params *params, const float *weights,
                          const Tokenizer *tokenizer, const Generation *generation) {
    AUTO_ARRAY OutgoingTensor *tensors = NULL;
    EACH (param, params->list) {
        const float *start = weights + param->offset;
        if (!param->record_bytes)
            arrput(tensors,
                   ((OutgoingTensor){.prefix = WEIGHTS_PREFIX, .param = *param, .type = STORED_F32, .values = start}));
        for (Int8Part which = 0; param->record_bytes && which < INT8_PARTS; which++) {
            Param part = int8_part(param, which);
            arrput(tensors, ((OutgoingTensor){.prefix = WEIGHTS_PREFIX,
                                              .param = part,
                                              .type = stored_type_of_part(which),
                                              .values = (const char *)start + part.offset}));
        }
    }
    uint64_t checksum;
    TRY(safetensors_write_tensors(path_join(folder, WEIGHTS_FILE).text, tensors, &checksum));
    TRY(config_json_write(folder, config, generation->token_ids));
    TRY(generation_write(folder, generation));
    return tokenizer ? tokenizer_save(tokenizer, folder) : OK;
}

static Status move_file(const char *name, const char *from, const char *to) {
    Path path = path_join(to, name);
    return rename(path_join(from, name).text, path.text) ? fail_errno("cannot create %s", path.text) : OK;
}

/* A folder does not open as a model without its config.json, so that file is moved last. */
static Status move_files(const char *from, const char *to) {
    AUTO_STRINGS char **names = NULL;
    TRY(folder_list(from, &names));
    EACH (name, names)
        if (strcmp(*name, CONFIG_FILE) != 0) TRY(move_file(*name, from, to));
    TRY(folder_sync(to));
    TRY(move_file(CONFIG_FILE, from, to));
    return folder_sync(to);
}

Status quantized_write(const char *folder, const Config *config, const Params *params, const float *weights,
                       const Tokenizer *tokenizer, const Generation *generation) {
    /* The folder itself is never renamed, since it may be a mount point or the working directory. */
    Path partial = path_join(folder, "partial");
    TRY(quantized_check_folder(folder)); /* again: calibrating takes minutes */
    TRY(folder_create(folder));
    if (mkdir(partial.text, 0777)) return fail_errno("cannot create the folder %s", partial.text);
    Status status = write_files(partial.text, config, params, weights, tokenizer, generation);
    if (status == OK) status = move_files(partial.text, folder);
    AUTO_FREE char *cause = memory_format("%s", status_message());
    folder_remove(partial.text);
    return status == OK ? OK : fail("%s", cause);
}
