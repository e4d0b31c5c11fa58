#include "data/ids.h"

#include <ctype.h>
#include <unistd.h>

#include "base/memory.h"
#include "data/readers/documents.h"
#include "data/readers/stream.h"

enum { MOST_DIGITS = 5, LONGEST_WORD_SHOWN = 24, BLOCK_BYTES = 1 << 16 };

typedef struct {
    FILE *output;
    bool started;
} Printer;

static Status check_output(FILE *output) { return ferror(output) ? fail_errno("cannot write the output") : OK; }

/* printf would take several times as long as the tokenizer does. The line is filled from its end. */
static Status print_ids(void *context, int64_t file, const Token *tokens, size_t count) {
    (void)file;
    Printer *printer = context;
    AUTO_FREE char *line = memory_zeroed(count, MOST_DIGITS + 1);
    char *end = line + count * (MOST_DIGITS + 1), *at = end;
    while (count--) {
        unsigned id = tokens[count];
        do {
            *--at = (char)('0' + id % 10);
            id /= 10;
        } while (id);
        *--at = ' ';
    }
    at += !printer->started;
    printer->started = true;
    fwrite(at, 1, end - at, printer->output);
    return check_output(printer->output);
}

Status ids_encode(const Tokenizer *tokenizer, const char *path, FILE *output) {
    Documents documents = {.files = (char *[]){(char *)path},
                           .file_count = 1,
                           .mode = READ_EXACT,
                           .tokenizer = tokenizer,
                           .quiet = isatty(fileno(output))};
    Printer printer = {.output = output};
    const Token *opening = tokenizer_opening(tokenizer), *closing = tokenizer_closing(tokenizer);
    if (opening) TRY(print_ids(&printer, 0, opening, arrlen(opening)));
    TRY(documents_encode(&documents, print_ids, &printer));
    if (closing) TRY(print_ids(&printer, 0, closing, arrlen(closing)));
    fputc('\n', output);
    fflush(output);
    return check_output(output);
}

typedef struct {
    const Tokenizer *tokenizer;
    char word[LONGEST_WORD_SHOWN + 1];
    int length;
    long long position;
} Parser;

/* Takes one character, and appends a token's bytes when it ends an id. */
static Status parse_character(Parser *parser, char c, char **bytes) {
    bool separates = isspace((unsigned char)c) || c == ',' || c == '[' || c == ']';
    if (!separates) parser->word[parser->length++] = c;
    if (separates ? parser->length == 0 : parser->length < LONGEST_WORD_SHOWN) return OK;

    parser->word[parser->length] = '\0';
    parser->position++;
    char *end;
    long id = strtol(parser->word, &end, 10);
    long size = tokenizer_size(parser->tokenizer);
    if (!separates || end != parser->word + parser->length || id < 0 || id >= size)
        return fail("word %lld, \"%s\", is not an id from 0 to %ld", parser->position, parser->word, size - 1);
    tokenizer_decode(parser->tokenizer, (Token)id, bytes);
    parser->length = 0;
    return OK;
}

Status ids_decode(const Tokenizer *tokenizer, const char *path, FILE *output) {
    AUTO(stream_close) Stream *stream = NULL;
    TRY(stream_open(path, true, &stream));
    Parser parser = {.tokenizer = tokenizer};
    char block[BLOCK_BYTES + 1];
    for (size_t size = BLOCK_BYTES; size == BLOCK_BYTES;) {
        TRY(stream_read(stream, block, &size));
        block[size] = ' '; /* ends the last id of the last block */
        AUTO_ARRAY char *bytes = NULL;
        for (size_t i = 0; i < size + (size < BLOCK_BYTES); i++)
            if (parse_character(&parser, block[i], &bytes)) return fail_within("%s", stream_name(stream));
        if (bytes) fwrite(bytes, 1, arrlen(bytes), output);
        fflush(output);
        TRY(check_output(output));
    }
    return OK;
}
