#include "data/readers/signature.h"

#include <string.h>

#include "base/numbers.h"

int32_t signature_word(const void *bytes, size_t size, int index) {
    int32_t word = 0;
    if (size >= (index + 1) * sizeof word) memcpy(&word, (const char *)bytes + index * sizeof word, sizeof word);
    return word;
}

static const char PARQUET[] =
    "a Parquet file (convert it to JSONL: duckdb -c \"COPY (FROM 'FILE.parquet') TO 'data.jsonl' (FORMAT json)\")";
static const char ARROW_FILE[] = "an Arrow or Feather file (convert it to JSONL in Python: "
                                 "pandas.read_feather('FILE').to_json('data.jsonl', orient='records', lines=True))";
static const char ARROW_STREAM[] = "an Arrow stream, as Hugging Face's datasets saves (convert it to JSONL in Python: "
                                   "datasets.Dataset.from_file('FILE').to_json('data.jsonl'))";

#define MARK(offset, bytes) offset, sizeof(bytes) - 1, bytes

const char *signature_describe(const void *bytes, size_t size) {
    /* Each mark is long enough that neither text nor headerless tokens start with it by chance. */
    static const struct {
        size_t offset, size;
        const char *bytes, *description;
    } marks[] = {{MARK(4, "\0\0\0\0{\""), "a safetensors model"},
                 {MARK(0, "GGUF\3\0"), "a GGUF model"},
                 {MARK(0, "\x80\2\x8A\n"), "a PyTorch model"},
                 {MARK(0, "PK\3\4"), "a zip archive (as PyTorch models and office documents are)"},
                 {MARK(257, "ustar\0"), "a tar archive"},
                 {MARK(257, "ustar  \0"), "a tar archive"},
                 {MARK(0, "PAR1\x15"), PARQUET},
                 {MARK(0, "ARROW1\0\0"), ARROW_FILE},
                 {MARK(0, "FEA1\0\0\0\0"), ARROW_FILE},
                 {MARK(0, "%PDF-1."), "a PDF document"},
                 {MARK(0, "\x1F\x8B\x08"), "compressed with gzip"},
                 {MARK(0, "\x28\xB5\x2F\xFD"), "compressed with zstd"},
                 {MARK(0, "\xFD\x37zXZ\0"), "compressed with xz"},
                 {MARK(4, "1AY&SY"), "compressed with bzip2"},
                 {MARK(0, "\x93NUMPY"), "a NumPy array (a shard is uncompressed and named .npy)"},
                 {MARK(0, "version https://git-lfs"), "a Git LFS pointer (git lfs pull fetches the real file)"}};
    for (int i = 0; i < COUNT_OF(marks); i++)
        if (size >= marks[i].offset + marks[i].size &&
            !memcmp((const char *)bytes + marks[i].offset, marks[i].bytes, marks[i].size))
            return marks[i].description;

    /* An Arrow stream has no mark: it starts with -1, then its schema's size, padded to 8 bytes. */
    int32_t schema_size = signature_word(bytes, size, 1);
    if (signature_word(bytes, size, 0) == -1 && schema_size > 0 && schema_size % 8 == 0) return ARROW_STREAM;

    switch (signature_word(bytes, size, 0)) {
    case LLMC_SHARD: return "an llm.c shard (a shard is uncompressed and named .bin)";
    case LLMC_HELLASWAG: return "llm.c's HellaSwag file";
    case LLMC_WEIGHTS: return "an llm.c model";
    case 20240327: return "an llm.c debug state";
    case 20240328: return "an llm.c tokenizer";
    case 20240801: return "an llm.c shard of Llama 3's 32-bit ids";
    default: return NULL;
    }
}
