/* Where each parameter lies in the files of the two model layouts that we read. */
#pragma once
#include "checkpoints/formats/generation.h"
#include "checkpoints/formats/safetensors.h"

#define WEIGHTS_PREFIX "transformer."

typedef struct {
    Config config;
    Generation generation;
    Params params;
    Stored *stored;              /* growable array, in the order of params.list */
    Stored (*parts)[INT8_PARTS]; /* of a quantized model's records, in the same order */
    Safetensors tensors;         /* the files of a Hugging Face folder */
    StoredFile *file;            /* or llm.c's one file */
} Layout;

/* Each fills a zeroed Layout. Close it even if they fail. */
Status layout_open_hugging_face(const char *folder, Layout *layout);
Status layout_open_llmc(const char *path, Layout *layout);
void layout_close(Layout *layout);
