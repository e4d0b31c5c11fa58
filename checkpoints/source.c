#include "checkpoints/source.h"

#include <fnmatch.h>

#include "base/keys.h"
#include "base/memory.h"
#include "checkpoints/formats/config_json.h"
#include "checkpoints/formats/foreign.h"
#include "checkpoints/formats/layouts.h"
#include "checkpoints/hub/hub.h"
#include "checkpoints/steps.h"

enum { GPT2_IDS = 50257, GPT2_PADDED_IDS = 50304 };

struct Source {
    Path name; /* as the user gave it */
    bool resumed;
    Path folder; /* empty for llm.c's file */
    Layout layout;
    Checkpoint checkpoint; /* where the folder is one of ours: held, so that a live run leaves its files there */
};

/* Looks twice, since a save may move RUN/latest on and prune its old target in the middle of one look. */
static bool is_checkpoint(const char *folder) {
    Path manifest = path_join(folder, MANIFEST_FILE);
    return path_exists(manifest.text) || path_exists(manifest.text); /* NOLINT(misc-redundant-expression) */
}

static ForeignKind foreign_kind(Need need) { return need == NEED_TOKENIZER ? FOREIGN_TOKENIZER : FOREIGN_MODEL; }

/* Finds the folder with the model's files, from the one that the user named. A checkpoint of ours is
 * verified and held. */
static Status resolve_folder(const char *named, Need need, Source *source) {
    source->folder = path_format("%s", named);
    if (is_checkpoint(named))
        TRY(steps_open_folder(named, need, &source->checkpoint));
    else if (need == NEED_TOKENIZER ? tokenizer_in_folder(named) : path_exists(path_join(named, CONFIG_FILE).text))
        return OK;
    else
        TRY(steps_find_newest(named, need, &source->checkpoint));
    if (!source->checkpoint.trainer) {
        TRY(foreign_refuse_folder(named, foreign_kind(need)));
        return fail("%s has no %s and no checkpoint", named,
                    need == NEED_TOKENIZER ? "tokenizer.json, no merges.txt" : CONFIG_FILE);
    }
    source->folder = source->checkpoint.folder;
    return OK;
}

/* A name that is not a file may be a hub id. One that looks like a mistyped path is private, and never goes
 * to the hub. */
static bool is_for_the_hub(const char *name) {
    Path first = path_format("%.*s", (int)strcspn(name, "/"), name);
    return hub_is_id(name) && !path_entry_kind(first.text) &&
           fnmatch("*.@(bin|safetensors|json|pt|pth|ckpt|pkl)", name, FNM_EXTMATCH);
}

static Status resolve(const char *name, Need need, Source *source) {
    Path *folder = &source->folder;
    if (path_is_folder(name) || is_checkpoint(name)) return resolve_folder(name, need, source);
    if (path_exists(name)) {
        TRY(foreign_refuse_file(name, foreign_kind(need)));
        return fail("%s is a file; name the folder that holds it", name);
    }
    int cause = errno;
    if (!is_for_the_hub(name)) return fail("cannot read %s: %s", name, strerror(cause));
    Status status = need == NEED_TOKENIZER ? hub_fetch_tokenizer(name, folder) : hub_fetch_model(name, folder);
    return status == OK ? OK : fail("%s is no file or folder here, and %s", name, status_message());
}

static Status open_layout(const char *model, bool verified, Source *source) {
    struct stat about;
    if (!stat(model, &about) && !S_ISDIR(about.st_mode)) return layout_open_llmc(model, &source->layout);
    source->folder = path_format("%s", model);
    if (!verified) TRY(resolve(model, NEED_WEIGHTS, source));
    return layout_open_hugging_face(source->folder.text, &source->layout);
}

static Status open_source(const char *model, bool verified, Source **source) {
    *source = memory_zeroed(1, sizeof **source);
    (*source)->name = path_format("%s", model);
    (*source)->resumed = verified;
    Status status = open_layout(model, verified, *source);
    if (status != OK) source_close(source);
    return status;
}

Status source_open(const char *model, Source **source) { return open_source(model, false, source); }

Status source_open_verified(const char *folder, Source **source) { return open_source(folder, true, source); }

void source_close(Source **source) {
    if (!*source) return;
    layout_close(&(*source)->layout);
    checkpoint_close(&(*source)->checkpoint);
    free(*source);
    *source = NULL;
}

const Config *source_config(const Source *source) { return &source->layout.config; }

const Generation *source_generation(const Source *source) { return &source->layout.generation; }

bool source_is_resumed(const Source *source) { return source->resumed; }

const json_t *source_trainer_state(const Source *source) { return source->checkpoint.trainer; }

const char *source_tokenizer_folder(const Source *source) {
    return source->folder.text[0] && tokenizer_in_folder(source->folder.text) ? source->folder.text : NULL;
}

static Status check_fits_gpt2_tokenizer(const Source *source) {
    const char *const parts[] = {"tokenizer_config.json", "vocab.json", "added_tokens.json", "special_tokens_map.json"};
    const char *folder = source->folder.text;
    if (folder[0]) TRY(foreign_refuse_folder(folder, FOREIGN_TOKENIZER));
    for (int i = 0; folder[0] && i < COUNT_OF(parts); i++)
        if (path_exists(path_join(folder, parts[i]).text)) return fail("its %s is only a part of one", parts[i]);
    int vocab = source_config(source)->vocab;
    if (vocab != GPT2_IDS && vocab != GPT2_PADDED_IDS)
        return fail("its vocab_size is %d, where GPT-2's tokenizer has %d ids", vocab, GPT2_IDS);
    const KeyRule ids[] = {{"eos_token_id", "[50256, [50256], null]"}, {"bos_token_id", "[50256, null]"}};
    const Generation *generation = source_generation(source);
    for (int i = 0; i < COUNT_OF(ids); i++)
        if (!key_is_accepted(generation->token_ids, ids[i]))
            return fail("its %s is not GPT-2's %d", ids[i].key, GPT2_IDS - 1);
    return OK;
}

Status source_check_fits_gpt2_tokenizer(const Source *source) {
    if (check_fits_gpt2_tokenizer(source) == OK) return OK;
    return fail("%s has no tokenizer.json or merges.txt, and %s. Name the tokenizer that it was trained with, as "
                "--tokenizer DIR",
                source->name.text, status_message());
}

static Status read_record(const Stored *parts, const Param *param, void *record) {
    for (Int8Part which = 0; which < INT8_PARTS; which++) {
        Param part = int8_part(param, which);
        int64_t end = part.offset + part.rows * part.cols * stored_type_bytes(stored_type_of_part(which));
        TRY(stored_read(&parts[which], &part, int8_floats(param, record, which)));
        memset((char *)record + end, 0, int8_part(param, which + 1).offset - end); /* padded rows */
    }
    return OK;
}

Status source_read(const Source *source, const Param *param, float *values) {
    const Layout *layout = &source->layout;
    EACH (own, layout->params.list)
        if (!strcmp(own->name, param->name) && own->rows == param->rows && own->cols == param->cols)
            return own->record_bytes ? read_record(layout->parts[own - layout->params.list], own, values)
                                     : stored_read(&layout->stored[own - layout->params.list], own, values);
    return fail("the model has no %s of the shape asked for", param->name);
}

Status source_open_tokenizer(const char *name, Tokenizer **tokenizer) {
    return source_open_tokenizer_for(name, NULL, tokenizer);
}

Status source_open_tokenizer_for(const char *name, const Source *model, Tokenizer **tokenizer) {
    if (!strcmp(name, "bytes")) {
        *tokenizer = tokenizer_open_bytes();
        return OK;
    }
    if (!path_exists(name) && !fnmatch("char?(acter)?(s)?([-_]level)", name, FNM_EXTMATCH | FNM_CASEFOLD))
        return fail_usage(
            "--tokenizer %s: ingot has no character-level tokenizer like nanoGPT's. --tokenizer bytes gives "
            "each byte an id, which for ASCII text is each character",
            name);
    AUTO(source_close) Source *source = memory_zeroed(1, sizeof *source);
    if (strcmp(name, "gpt2") != 0)
        TRY(resolve(name, NEED_TOKENIZER, source));
    else if (hub_fetch_tokenizer(name, &source->folder))
        return fail("cannot get GPT-2's tokenizer: %s. Give --tokenizer DIR, a folder with its tokenizer.json or "
                    "merges.txt, or --tokenizer bytes",
                    status_message());
    const Source *owner = model && model->folder.text[0] ? model : source;
    return tokenizer_open_for_model(source->folder.text, owner->folder.text, tokenizer);
}
