/* Cuts a text or JSONL file into passages that can each be checked, parsed and tokenized alone. */
#pragma once
#include "data/tokenizer.h"

typedef enum {
    READ_DOCUMENTS, /* text or JSONL, as the name or else the content shows; a BOM goes, and line ends become \n */
    READ_FORMAT_1,  /* as runs that began in checkpoint format 1 read them: all is plain text or JSONL */
    READ_LINES,     /* whole lines of text, whatever the name */
    READ_EXACT      /* any bytes as they are */
} ReadMode;

typedef struct {
    char *name;    /* the file's, for messages */
    char *text;    /* growable */
    int64_t line;  /* of its first byte, from 1 */
    bool by_lines; /* which a document is only if it is JSONL */
    bool is_first;
} Passage;

typedef struct Reader Reader;

/* `path` may be - for standard input. READ_LINES needs no tokenizer. Close the reader after a failure too. */
Status reader_open(const char *path, ReadMode mode, const Tokenizer *tokenizer, Reader **reader);
void reader_close(Reader **reader);

/* Fills a zeroed passage with whole lines or whole words. At the file's end its text is empty. */
Status reader_next(Reader *reader, Passage *passage);
/* How much of the file itself has been read; negative for a pipe. */
int64_t reader_offset(const Reader *reader);

void passage_close(Passage *passage);
/* Refuses what is not UTF-8 text. */
Status passage_check(const Passage *passage);

typedef Status LineVisitor(void *context, const char *line, size_t size);
/* Calls `visit` on each line that is not blank. A failure's message gains the file and the line. */
Status passage_visit_lines(const Passage *passage, LineVisitor *visit, void *context);
/* The same for all of a file, which must be UTF-8 text. */
Status reader_visit_lines(const char *path, LineVisitor *visit, void *context);
