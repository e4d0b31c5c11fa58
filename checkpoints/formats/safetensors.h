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

/* Returns the tensor whose name is `prefix` followed by `name`, or NULL. */
const SafeTensor *safetensors_find(const Safetensors *set, const char *prefix, const char *name);
/* These say where a parameter's values lie, and refuse a tensor of another shape. The first accepts F32, F16 and BF16,
 * and the second only I8. */
Status safetensors_locate(const SafeTensor *tensor, const Param *param, Stored *stored);
Status safetensors_locate_int8(const SafeTensor *tensor, const Param *param, Stored *stored);

/* Lists the files that an index names, each once, in an AUTO_STRINGS array. It refuses any outside
 * the index's folder. */
Status safetensors_list_shards(const char *index_path, char ***names);

typedef struct {
    const char *prefix;
    Param param;     /* its name and shape */
    StoredType type; /* STORED_F32 or STORED_I8 */
    const void *values;
} OutgoingTensor;

/* Writes a growable array of tensors, syncs the file and gives its XXH3 checksum. It refuses values that are not
 * finite. */
Status safetensors_write_tensors(const char *path, const OutgoingTensor *tensors, uint64_t *checksum);

/* A flat vector laid out by the parameter table, and what goes before its tensors' names. */
typedef struct {
    const char *prefix;
    const float *values;
} NamedVector;

/* Writes each parameter of each vector as an F32 tensor without its padding, through safetensors_write_tensors. */
Status safetensors_write(const char *path, const Params *params, const NamedVector *vectors, int count,
                         uint64_t *checksum);
