#include "checkpoints/formats/foreign.h"

#include "base/files.h"
#include "base/memory.h"

#define RESAVE "load it in transformers and write safetensors with save_pretrained"
#define ONLY_BPE "ingot reads byte-level BPE, from tokenizer.json or merges.txt"

/* In a folder, the first row that matches any file is the one reported. */
static const struct {
    ForeignKind kind;
    const char *pattern, *format, *advice;
} FORMATS[] = {
    {FOREIGN_MODEL, "adapter_@(config.json|model.*)", "part of a LoRA or other PEFT adapter",
     "merge it into its base model with peft's merge_and_unload, and write that with save_pretrained"},
    {FOREIGN_MODEL, "pytorch_model*.bin?(.index.json)", "a PyTorch pickle", RESAVE},
    {FOREIGN_MODEL, "!(optimizer|scheduler|scaler|rng_state*).@(pt|pth|ckpt)",
     "a PyTorch pickle, as nanoGPT and torch.save write",
     "copy its weights into transformers' GPT2LMHeadModel and write safetensors with save_pretrained"},
    {FOREIGN_MODEL, "@(*.h5|*.ckpt.index|hparams.json)", "part of a TensorFlow model", RESAVE " (in transformers 4)"},
    {FOREIGN_MODEL, "*.msgpack", "a Flax model", RESAVE " (in transformers 4)"},
    {FOREIGN_MODEL, "*.gguf", "a GGUF model", "name the Hugging Face folder that it was converted from"},
    {FOREIGN_MODEL, "*.onnx", "an ONNX model", "name the Hugging Face folder that it was exported from"},
    {FOREIGN_TOKENIZER, "meta.pkl", "nanoGPT's table of characters", "train on the text itself with --tokenizer bytes"},
    {FOREIGN_TOKENIZER, "@(spiece|tokenizer|sentencepiece*).model", "a SentencePiece tokenizer", ONLY_BPE},
    {FOREIGN_TOKENIZER, "vocab.txt", "a WordPiece vocabulary", ONLY_BPE},
    {FOREIGN_TOKENIZER, "*.tiktoken", "a tiktoken vocabulary", ONLY_BPE},
    {FOREIGN_TOKENIZER, "vocab.bpe", "the merges under OpenAI's name",
     "name it merges.txt, and encoder.json vocab.json"},
};

static Status refuse_as(int row, const char *path, ForeignKind kind) {
    if (FORMATS[row].kind != kind || !path_name_matches(path, FORMATS[row].pattern)) return OK;
    return fail("%s is %s, which ingot does not read; %s", path, FORMATS[row].format, FORMATS[row].advice);
}

Status foreign_refuse_file(const char *path, ForeignKind kind) {
    for (int row = 0; row < COUNT_OF(FORMATS); row++) TRY(refuse_as(row, path, kind));
    return OK;
}

Status foreign_refuse_folder(const char *folder, ForeignKind kind) {
    AUTO_STRINGS char **names = NULL;
    TRY(folder_list(folder, &names));
    for (int row = 0; row < COUNT_OF(FORMATS); row++)
        EACH (name, names) TRY(refuse_as(row, path_join(folder, *name).text, kind));
    return OK;
}
