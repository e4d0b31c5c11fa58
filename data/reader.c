#include "data/reader.h"

#include <unistr.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/kind.h"
#include "data/signature.h"
#include "data/stream.h"

enum { PASSAGE_BYTES = 1 << 16, LONGEST_PASSAGE = 64 << 20 };

struct Reader {
    Stream *stream;
    const Tokenizer *tokenizer;
    char *pending; /* growable: read, and in no passage yet */
    int64_t line;
    bool exact, by_lines, started, ended, after_return;
};

static const char *skip_blanks(const char *at, const char *end) {
    while (at < end && (*at == ' ' || *at == '\t' || *at == '\n')) at++;
    return at;
}

static int64_t count_lines(const char *text, size_t size) {
    int64_t lines = 0;
    for (size_t i = 0; i < size; i++) lines += text[i] == '\n';
    return lines;
}

/* Turns \r\n and a lone \r into \n, in place. Returns the new size. */
static size_t clean_line_ends(Reader *reader, char *text, size_t size) {
    if (!reader->after_return && !memchr(text, '\r', size)) return size;
    size_t kept = 0;
    for (size_t i = 0; i < size; i++) {
        char c = text[i];
        if (c != '\n' || !reader->after_return) text[kept++] = c == '\r' ? '\n' : c;
        reader->after_return = c == '\r';
    }
    return kept;
}

static Status refuse_other_formats(const char *name, const char *text, size_t size) {
    const char *kind = signature_describe(text, size);
    if (kind) return fail("%s is not text: it is %s", name, kind);
    if (size >= 2 && (!memcmp(text, "\xFF\xFE", 2) || !memcmp(text, "\xFE\xFF", 2)))
        return fail("%s, line 1: the text is UTF-16 or UTF-32; save it as UTF-8", name);
    return OK;
}

static Status read_more(Reader *reader) {
    size_t before = arrlen(reader->pending), size = PASSAGE_BYTES;
    char *fresh = arraddnptr(reader->pending, size);
    TRY(stream_read(reader->stream, fresh, &size));
    reader->ended = size < PASSAGE_BYTES;
    if (!reader->exact && !reader->started && before == 0) {
        TRY(refuse_other_formats(stream_name(reader->stream), fresh, size));
        size_t mark = text_mark_bytes(fresh, size);
        memmove(fresh, fresh + mark, size -= mark);
    }
    if (!reader->exact) size = clean_line_ends(reader, fresh, size);
    arrsetlen(reader->pending, before + size);
    return OK;
}

static bool starts_like_an_object(const char *text, const char *end) {
    text = skip_blanks(text, end);
    if (text == end || *text != '{') return false;
    text = skip_blanks(text + 1, end);
    return text < end && *text == '"';
}

Status reader_open(const char *path, ReadMode mode, const Tokenizer *tokenizer, Reader **opened) {
    Reader *reader = *opened = memory_zeroed(1, sizeof *reader);
    *reader = (Reader){.tokenizer = tokenizer, .line = 1, .exact = mode == READ_EXACT};
    TRY(stream_open(path, reader->exact, &reader->stream));
    TRY(read_more(reader));
    InputKind kind = mode == READ_EXACT ? INPUT_TEXT : mode == READ_LINES ? INPUT_JSONL : input_kind(path);
    reader->by_lines =
        kind == INPUT_JSONL || kind == INPUT_JSON ||
        (kind != INPUT_TEXT && starts_like_an_object(reader->pending, reader->pending + arrlen(reader->pending)));
    return OK;
}

void reader_close(Reader **reader) {
    if (!*reader) return;
    stream_close(&(*reader)->stream);
    arrfree((*reader)->pending);
    free(*reader);
    *reader = NULL;
}

/* How much of what is pending could be a passage. */
static size_t settled_size(const Reader *reader) {
    size_t size = arrlen(reader->pending);
    if (reader->ended) return size;
    if (!reader->by_lines) return tokenizer_settled_size(reader->tokenizer, reader->pending, size);
    const char *newline = memrchr(reader->pending, '\n', size);
    return newline ? newline + 1 - reader->pending : 0;
}

Status reader_next(Reader *reader, Passage *passage) {
    const char *name = stream_name(reader->stream);
    size_t size = 0;
    for (int64_t wanted = PASSAGE_BYTES; size == 0; wanted *= 2) { /* doubling keeps the search for a cut linear */
        if (wanted > LONGEST_PASSAGE)
            return fail("%s, line %lld: a %s is longer than the limit of %s", name, (long long)reader->line,
                        reader->by_lines ? "line" : "word", text_bytes(LONGEST_PASSAGE).text);
        while (!reader->ended && arrlen(reader->pending) < wanted) TRY(read_more(reader));
        if (arrlen(reader->pending) == 0) return OK;
        size = settled_size(reader);
    }
    *passage = (Passage){memory_format("%s", name), NULL, reader->line, reader->by_lines, !reader->started};
    memcpy(arraddnptr(passage->text, size), reader->pending, size);
    arrdeln(reader->pending, 0, size);
    reader->line += count_lines(passage->text, size);
    reader->started = true;
    return OK;
}

int64_t reader_offset(const Reader *reader) { return stream_offset(reader->stream); }

void passage_close(Passage *passage) {
    free(passage->name);
    arrfree(passage->text);
    *passage = (Passage){0};
}

Status passage_check(const Passage *passage) {
    const char *text = passage->text, *nul = memchr(text, '\0', arrlen(text));
    const char *invalid = (const char *)u8_check((const uint8_t *)text, nul ? nul - text : arrlen(text));
    if (!invalid && !nul) return OK;
    long long line = passage->line + count_lines(text, (invalid ? invalid : nul) - text);
    if (nul) return fail("%s, line %lld: not UTF-8 text: NUL bytes mean a binary file or UTF-16", passage->name, line);
    return fail("%s, line %lld: byte 0x%02X is not valid UTF-8; save the file as UTF-8", passage->name, line,
                (unsigned char)*invalid);
}

Status passage_visit_lines(const Passage *passage, LineVisitor *visit, void *context) {
    const char *at = passage->text, *end = at + arrlen(passage->text);
    for (long long line = passage->line; at < end; line++) {
        const char *newline = memchr(at, '\n', end - at), *stop = newline ? newline : end;
        at += text_mark_bytes(at, stop - at); /* files joined by cat keep their marks */
        if (skip_blanks(at, stop) < stop && visit(context, at, stop - at))
            return fail_within("%s, line %lld", passage->name, line);
        at = newline ? newline + 1 : end;
    }
    return OK;
}

Status reader_visit_lines(const char *path, LineVisitor *visit, void *context) {
    AUTO(reader_close) Reader *reader = NULL;
    TRY(reader_open(path, READ_LINES, NULL, &reader));
    for (;;) {
        AUTO(passage_close) Passage passage = {0};
        TRY(reader_next(reader, &passage));
        if (!passage.text) return OK;
        TRY(passage_check(&passage));
        TRY(passage_visit_lines(&passage, visit, context));
    }
}
