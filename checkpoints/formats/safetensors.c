#include "checkpoints/formats/safetensors.h"

#include <fcntl.h>
#include <inttypes.h>
#include <xxhash.h>

#include "base/memory.h"

enum { MAX_HEADER_BYTES = 100000000 };

/* The first four are in StoredType's order. */
static const struct {
    const char *name;
    int bits;
} dtypes[] = {{"F32", 32},    {"F16", 16},    {"BF16", 16},       {"I8", 8},          {"BOOL", 8},    {"F4", 4},
              {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"U8", 8},          {"F8_E5M2", 8},     {"F8_E4M3", 8}, {"F8_E8M0", 8},
              {"I16", 16},    {"U16", 16},    {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"I32", 32},    {"U32", 32},
              {"C64", 64},    {"F64", 64},    {"I64", 64},        {"U64", 64}};

static int dtype_index(const json_t *entry) {
    const char *name = json_string_value(json_object_get(entry, "dtype"));
    for (int i = 0; name && i < COUNT_OF(dtypes); i++)
        if (!strcmp(name, dtypes[i].name)) return i;
    return -1;
}

static Status read_header(const StoredFile *file, json_t **header, int64_t *data_start) {
    const char *path = file->path.text;
    uint64_t length;
    TRY(stored_read_bytes(file, 0, sizeof length, &length));
    if (!memcmp(&length, "version ", sizeof length))
        return fail("%s is a Git LFS pointer and not the weights; run `git lfs pull`", path);
    if (length > MAX_HEADER_BYTES) return fail("%s is not a safetensors file: its header length is too large", path);
    *data_start = sizeof length + length;
    if (*data_start > file->size) return fail("%s is cut short inside its header", path);

    AUTO_FREE char *text = memory_zeroed(length, 1);
    TRY(stored_read_bytes(file, sizeof length, length, text));
    if (text[0] != '{') return fail("%s is not a safetensors file: its header does not start with {", path);
    json_error_t error;
    *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    return *header ? OK : fail("%s, byte %d: bad header: %s", path, error.position + 8, error.text);
}

static Status check_metadata(json_t *metadata) {
    bool good = json_is_object(metadata) || json_is_null(metadata);
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) good &= json_is_string(value);
    return good ? OK : fail("it must map strings to strings");
}

/* Checks the tensor's entry and sets its span. */
static Status place_tensor(SafeTensor *tensor, int64_t data_start) {
    json_t *shape, *side;
    json_int_t begin, end;
    if (json_unpack(tensor->entry, "{s:o, s:[II!]}", "shape", &shape, "data_offsets", &begin, &end) ||
        !json_is_array(shape) || begin < 0 || end < begin)
        return fail("it needs a shape and data_offsets [begin, end]");
    int dtype = dtype_index(tensor->entry);
    if (dtype < 0) return fail("unknown dtype");

    int64_t bits = dtypes[dtype].bits;
    size_t axis;
    json_array_foreach (shape, axis, side)
        if (!json_is_integer(side) || json_integer_value(side) < 0 ||
            __builtin_mul_overflow(bits, json_integer_value(side), &bits))
            return fail("impossible shape");
    if (bits % 8 || bits / 8 != end - begin) return fail("its data_offsets do not match its shape and dtype");
    if (end > tensor->file->size - data_start) return fail("the file is cut short");
    tensor->begin = data_start + begin;
    tensor->end = data_start + end;
    return OK;
}

static int by_span(const void *first, const void *second) {
    const SafeTensor *a = first, *b = second;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : (a->end > b->end) - (a->end < b->end);
}

/* The tensors must cover the data exactly, so that a file can hide nothing. */
static Status check_coverage(const StoredFile *file, SafeTensor *tensors, int64_t data_start) {
    if (tensors) qsort(tensors, arrlen(tensors), sizeof *tensors, by_span);
    int64_t at = data_start;
    EACH (tensor, tensors) {
        if (tensor->begin != at)
            return fail("%s: %s %s", file->path.text, tensor->key,
                        tensor->begin > at ? "starts after a gap" : "overlaps another tensor");
        at = tensor->end;
    }
    return at == file->size ? OK : fail("%s has stray bytes from offset %" PRId64, file->path.text, at);
}

Status safetensors_add_file(Safetensors *set, const char *path) {
    StoredFile *file;
    TRY(stored_open(path, &file));
    arrput(set->files, file);
    json_auto_t *header = NULL;
    int64_t data_start;
    TRY(read_header(file, &header, &data_start));

    AUTO_ARRAY SafeTensor *tensors = NULL;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        SafeTensor tensor = {.key = (char *)name, .file = file, .entry = entry};
        bool metadata = !strcmp(name, "__metadata__");
        if (metadata ? check_metadata(entry) : place_tensor(&tensor, data_start))
            return fail_within("%s: %s", path, name);
        if (!metadata) arrput(tensors, tensor);
    }
    TRY(check_coverage(file, tensors, data_start));

    if (!set->tensors) sh_new_strdup(set->tensors);
    EACH (tensor, tensors) {
        if (shgeti(set->tensors, tensor->key) >= 0) return fail("%s: %s is in another shard too", path, tensor->key);
        json_incref(tensor->entry);
        shputs(set->tensors, *tensor);
    }
    return OK;
}

void safetensors_close(Safetensors *set) {
    for (int i = 0; i < shlen(set->tensors); i++) json_decref(set->tensors[i].entry);
    shfree(set->tensors);
    EACH (file, set->files) stored_close(file);
    arrfree(set->files);
}

const SafeTensor *safetensors_find(const Safetensors *set, const char *prefix, const char *name) {
    AUTO_FREE char *key = memory_format("%s%s", prefix, name);
    SafeTensor *tensors = set->tensors;
    return tensors ? shgetp_null(tensors, key) : NULL;
}

static json_t *shape_of(const Param *param) {
    json_int_t rows = param->rows, cols = param->cols;
    return param_is_vector(param) ? json_pack("[I]", cols) : json_pack("[II]", rows, cols);
}

static Status locate(const SafeTensor *tensor, const Param *param, bool int8, Stored *stored) {
    const char *path = tensor->file->path.text;
    int dtype = dtype_index(tensor->entry);
    if (int8 ? dtype != STORED_I8 : dtype < 0 || dtype > STORED_BF16)
        return fail("%s: %s is %s; ingot reads %s", path, tensor->key,
                    json_string_value(json_object_get(tensor->entry, "dtype")),
                    int8 ? "I8 in a quantized model" : "F32, F16 and BF16");
    json_t *shape = json_object_get(tensor->entry, "shape");
    json_auto_t *wanted = shape_of(param);
    if (!json_equal(shape, wanted)) {
        AUTO_FREE char *has = json_dumps(shape, 0), *needs = json_dumps(wanted, 0);
        return fail("%s: %s has the shape %s, and config.json implies %s", path, tensor->key, has, needs);
    }
    *stored = (Stored){.file = tensor->file, .offset = tensor->begin, .type = (StoredType)dtype};
    return OK;
}

Status safetensors_locate(const SafeTensor *tensor, const Param *param, Stored *stored) {
    return locate(tensor, param, false, stored);
}

Status safetensors_locate_int8(const SafeTensor *tensor, const Param *param, Stored *stored) {
    return locate(tensor, param, true, stored);
}

Status safetensors_list_shards(const char *index_path, char ***names) {
    json_auto_t *index = NULL, *seen = json_object();
    TRY(file_read_json(index_path, &index));
    const char *tensor;
    json_t *file;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, file) {
        const char *name = json_string_value(file);
        if (!name || !stored_is_plain_name(name))
            return fail("%s: the file of %s must be a plain name in the same folder", index_path, tensor);
        if (!json_object_get(seen, name)) arrput(*names, memory_format("%s", name));
        json_object_set_new(seen, name, json_true());
    }
    return *names ? OK : fail("%s has no weight_map", index_path);
}

typedef struct {
    const char *path;
    FILE *file;
    XXH3_state_t *hash;
} Writer;

static void writer_close(Writer *writer) {
    file_close_at(&writer->file);
    XXH3_freeState(writer->hash);
}

static Status write_bytes(Writer *writer, const void *bytes, size_t size) {
    XXH3_64bits_update(writer->hash, bytes, size);
    return fwrite(bytes, 1, size, writer->file) == size ? OK : fail_errno("cannot write %s", writer->path);
}

static Status write_header(Writer *writer, const OutgoingTensor *tensors) {
    json_auto_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    json_int_t at = 0;
    EACH (tensor, tensors) {
        AUTO_FREE char *name = memory_format("%s%s", tensor->prefix, tensor->param.name);
        json_int_t end = at + tensor->param.rows * tensor->param.cols * stored_type_bytes(tensor->type);
        json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", dtypes[tensor->type].name, "shape",
                                  shape_of(&tensor->param), "data_offsets", at, end);
        json_object_set_new(header, name, entry);
        at = end;
    }
    AUTO_FREE char *text = json_dumps(header, JSON_COMPACT);
    uint64_t length = round_up(strlen(text), 8);
    AUTO_FREE char *padded = memory_format("%-*s", (int)length, text);
    TRY(write_bytes(writer, &length, sizeof length));
    return write_bytes(writer, padded, length);
}

static Status write_tensor(Writer *writer, const OutgoingTensor *tensor) {
    int64_t total = tensor->param.rows * tensor->param.cols, width = stored_type_bytes(tensor->type);
    for (int64_t at = 0; at < total; at += STORED_CHUNK) {
        const void *values = (const char *)tensor->values + at * width;
        int64_t count = smaller(STORED_CHUNK, total - at);
        if (tensor->type == STORED_F32 && !stored_all_finite(values, count))
            return fail("%s%s has values that are not finite", tensor->prefix, tensor->param.name);
        TRY(write_bytes(writer, values, count * width));
    }
    /* A hint: the disk works while the next tensors are hashed, and the final sync has little left. */
    if (total >= STORED_CHUNK) sync_file_range(fileno(writer->file), 0, 0, SYNC_FILE_RANGE_WRITE);
    return OK;
}

Status safetensors_write_tensors(const char *path, const OutgoingTensor *tensors, uint64_t *checksum) {
    AUTO(writer_close) Writer writer = {.path = path, .hash = XXH3_createState()};
    if (XXH3_64bits_reset(writer.hash)) return fail("cannot write %s: out of memory", path);
    TRY(file_create(path, &writer.file));
    TRY(write_header(&writer, tensors));
    EACH (tensor, tensors) TRY(write_tensor(&writer, tensor));
    *checksum = XXH3_64bits_digest(writer.hash);
    return file_finish(path, &writer.file);
}

Status safetensors_write(const char *path, const Params *params, const NamedVector *vectors, int count,
                         uint64_t *checksum) {
    AUTO_ARRAY OutgoingTensor *tensors = NULL;
    for (const NamedVector *vector = vectors; vector < vectors + count; vector++)
        EACH (param, params->list)
            arrput(tensors, ((OutgoingTensor){.prefix = vector->prefix,
                                              .param = *param,
                                              .type = STORED_F32,
                                              .values = vector->values + param->offset}));
    return safetensors_write_tensors(path, tensors, checksum);
}
