#include "checkpoints/formats/layouts.h"

#include <fnmatch.h>

#include "base/memory.h"
#include "checkpoints/formats/config_json.h"
#include "checkpoints/formats/foreign.h"

#define HEAD_NAME "lm_head.weight"

void layout_close(Layout *layout) {
    generation_close(&layout->generation);
    params_close(&layout->params);
    arrfree(layout->stored);
    free(layout->parts);
    safetensors_close(&layout->tensors);
    stored_close(&layout->file);
}

static Status open_weight_files(const char *folder, Safetensors *tensors) {
    Path whole = path_join(folder, WEIGHTS_FILE), index = path_join(folder, WEIGHTS_INDEX_FILE);
    if (path_exists(whole.text)) return safetensors_add_file(tensors, whole.text);
    if (!path_exists(index.text)) {
        TRY(foreign_refuse_folder(folder, FOREIGN_MODEL));
        return fail("%s has no " WEIGHTS_FILE "; transformers' save_pretrained writes one", folder);
    }
    AUTO_STRINGS char **shards = NULL;
    TRY(safetensors_list_shards(index.text, &shards));
    EACH (shard, shards) TRY(safetensors_add_file(tensors, path_join(folder, *shard).text));
    return OK;
}

static const SafeTensor *find_param(const Layout *layout, const Param *param) {
    const SafeTensor *tensor = safetensors_find(&layout->tensors, WEIGHTS_PREFIX, param->name);
    if (!tensor) tensor = safetensors_find(&layout->tensors, "", param->name);
    /* Of two tied tensors, some writers keep the head and drop the embedding. */
    if (!tensor && param == &layout->params.list[PARAM_TOKENS])
        tensor = safetensors_find(&layout->tensors, "", HEAD_NAME);
    return tensor;
}

/* A head for another task, such as trl's v_head or a classifier, has no part in the next token's logits. */
static bool is_of_another_head(const char *name) {
    return fnmatch("?(*.)@(transformer|h|wte|wpe|ln_f|lm_head).*", name, FNM_EXTMATCH) != 0;
}

/* A tensor that is not a parameter must be an attention mask or a copy of the embedding. Anything else means that the
 * file holds a different model from the one that we would run. */
static Status check_spare_tensor(const Layout *layout, const SafeTensor *tensor) {
    const char *path = tensor->file->path.text, *name = tensor->key;
    if (!fnmatch("*.attn.bias", name, 0) || !fnmatch("*.attn.masked_bias", name, 0)) return OK;
    if (strcmp(name, HEAD_NAME) != 0 || layout->config.quantization)
        return fail("%s: %s is no part of the GPT-2 that " CONFIG_FILE " describes", path, name);
    const Param *embedding = &layout->params.list[PARAM_TOKENS];
    Stored head;
    bool tied;
    TRY(safetensors_locate(tensor, embedding, &head));
    TRY(stored_compare(&head, &layout->stored[PARAM_TOKENS], embedding, &tied));
    return tied ? OK
                : fail("%s: %s differs from %s, and ingot implements only a tied head", path, name, embedding->name);
}

static Status check_spare_tensors(const Layout *layout, const char *folder, const bool *used) {
    const SafeTensor *tensors = layout->tensors.tensors, *first_skipped = NULL;
    int skipped = 0;
    for (int i = 0; i < shlen(tensors); i++) {
        if (used[i]) continue;
        if (!is_of_another_head(tensors[i].key))
            TRY(check_spare_tensor(layout, &tensors[i]));
        else if (skipped++ == 0)
            first_skipped = &tensors[i];
    }
    if (first_skipped)
        notice("%s: leaving out %d tensor%s no part of the language model, starting with %s", folder, skipped,
               skipped == 1 ? " that is" : "s that are", first_skipped->key);
    return OK;
}

static Status locate_param(Layout *layout, const char *folder, const Param *param, bool int8, bool *used,
                           Stored *stored) {
    const SafeTensor *tensor = find_param(layout, param);
    if (!tensor) return fail("%s: the weights lack %s", folder, param->name);
    used[tensor - layout->tensors.tensors] = true;
    return (int8 ? safetensors_locate_int8 : safetensors_locate)(tensor, param, stored);
}

Status layout_open_hugging_face(const char *folder, Layout *layout) {
    Path adapter = path_join(folder, ADAPTER_FILE); /* transformers would apply it to the weights beside it */
    if (path_exists(adapter.text)) return foreign_refuse_file(adapter.text, FOREIGN_MODEL);
    TRY(config_json_read(folder, &layout->config));
    TRY(generation_read(folder, &layout->config, &layout->generation));
    layout->params = params_open(&layout->config);
    TRY(open_weight_files(folder, &layout->tensors));

    const SafeTensor *tensors = layout->tensors.tensors;
    AUTO_FREE bool *used = memory_zeroed(shlen(tensors), sizeof *used);
    if (layout->config.quantization) params_make_records(&layout->params, sizeof(float));
    layout->parts = memory_zeroed(arrlen(layout->params.list), sizeof *layout->parts);
    EACH (param, layout->params.list) {
        Stored *stored = arraddnptr(layout->stored, 1);
        Stored *parts = layout->parts[param - layout->params.list];
        if (!param->record_bytes) TRY(locate_param(layout, folder, param, false, used, stored));
        for (Int8Part which = 0; param->record_bytes && which < INT8_PARTS; which++) {
            Param part = int8_part(param, which);
            TRY(locate_param(layout, folder, &part, which == INT8_VALUES, used, &parts[which]));
        }
    }
    return check_spare_tensors(layout, folder, used);
}
