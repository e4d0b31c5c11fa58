/* The safetensors format: a length, a JSON table of tensors, then their bytes. */
#pragma once
#include "checkpoints/formats/stored.h"

#define WEIGHTS_FILE "model.safetensors"
#define WEIGHTS_INDEX_FILE "model.safetensors.index.json"

typedef struct {
    char *key; /* the tensor's name */
    const StoredFile *file;
    int64_t begin, end; /* in the file */
    json_t *entry;      /* from the header, checked */
} SafeTensor;

/* The tensors of one or more files. Start from a zeroed one. */
typedef struct {
    StoredFile **files;  /* growable array */
    SafeTensor *tensors; /* map by name */
} Safetensors;

/* Checks a file's whole header and adds its tensors. */
Status safetensors_add_file(Safetensors *set, const char *path);
void safetensors_close(Safetensors *set);

/* NULL where there is none. */
const SafeTensor *safetensors_find(const Safetensors *set, const char *prefix, const char *name);
/* Refuses a tensor that is not in the parameter's shape, or not F32, F16 or BF16; or for the second, not I8. */
Status safetensors_locate(const SafeTensor *tensor, const Param *param, Stored *stored);
Status safetensors_locate_int8(const SafeTensor *tensor, const Param *param, Stored *stored);

/* The files that an index names, each once, as an AUTO_STRINGS array. None can lie outside the index's folder. */
Status safetensors_list_shards(const char *index_path, char ***names);

typedef struct {
    const char *prefix;
    Param param;     /* its name and shape */
    StoredType type; /* STORED_F32 or STORED_I8 */
    const void *values;
} OutgoingTensor;

/* Streams a growable array of tensors to a durable file, hashing on the way. Refuses what is not finite. */
Status safetensors_write_tensors(const char *path, const OutgoingTensor *tensors, uint64_t *checksum);

/* A flat vector laid out by the parameter table, and what goes before its tensors' names. */
typedef struct {
    const char *prefix;
    const float *values;
} NamedVector;

/* The same for each parameter of each vector, as F32 without padding. */
Status safetensors_write(const char *path, const Params *params, const NamedVector *vectors, int count,
                         uint64_t *checksum);
