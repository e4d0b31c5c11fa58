#include "sample/prompts.h"

#include <unistr.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"

static Token *encode(const Tokenizer *tokenizer, const char *text) {
    Token *tokens = NULL;
    tokenizer_encode(tokenizer, text, strlen(text), &tokens);
    if (!arrlen(tokens)) arrput(tokens, tokenizer_end_of_text(tokenizer));
    return tokens;
}

Status prompts_open(Prompts *prompts, const SampleSettings *settings, const Tokenizer *tokenizer, int seq) {
    *prompts = (Prompts){.tokenizer = tokenizer};
    EACH (text, settings->prompts) arrput(prompts->texts, *text);
    if (!prompts->texts) {
        AUTO_ARRAY Token *usual = encode(tokenizer, DEFAULT_PROMPT);
        arrput(prompts->texts, arrlen(usual) < seq ? DEFAULT_PROMPT : "");
    }
    if (arrlen(prompts->texts) * settings->samples > MAX_SAMPLES)
        return fail_usage("that is more than %s samples", text_count(MAX_SAMPLES).text);
    int64_t longest = 0;
    EACH (text, prompts->texts) {
        arrput(prompts->tokens, encode(tokenizer, *text));
        longest = larger(longest, arrlen(arrlast(prompts->tokens)));
        if (longest >= seq)
            return fail_usage("prompt %td has %s token%s, which leaves no room in a context of %d",
                              arrlen(prompts->tokens), text_count(longest).text, longest == 1 ? "" : "s", seq);
    }
    if (longest + settings->max_new_tokens > seq)
        notice("samples stop at the context of %d tokens, which leaves the longest prompt %d new ones", seq,
               seq - (int)longest);
    return OK;
}

void prompts_close(Prompts *prompts) {
    EACH (tokens, prompts->tokens) arrfree(*tokens);
    arrfree(prompts->tokens);
    arrfree(prompts->texts);
}

Status prompts_read(const char *path, char ***texts) {
    AUTO(file_close_at) FILE *opened = strcmp(path, "-") ? fopen(path, "re") : NULL;
    FILE *file = strcmp(path, "-") ? opened : stdin;
    if (!file) return fail_errno("cannot read %s", path);
    AUTO_FREE char *line = NULL;
    size_t room = 0;
    int64_t before = arrlen(*texts);
    for (ssize_t number = 1, size; (size = getline(&line, &room, file)) > 0; number++) {
        if (memchr(line, 0, size) || u8_check((const uint8_t *)line, size))
            return fail("%s, line %zd: not UTF-8 text", path, number);
        char *start = line + (number == 1 ? text_mark_bytes(line, size) : 0), *rest;
        for (char *text = strtok_r(start, "\r\n", &rest); text; text = strtok_r(NULL, "\r\n", &rest))
            if (text[strspn(text, " \t")]) arrput(*texts, memory_format("%s", text));
    }
    if (ferror(file)) return fail_errno("cannot read %s", path);
    return arrlen(*texts) > before ? OK : fail("%s has no prompts", path);
}

char *sample_bytes(const Prompts *prompts, const Sample *sample) {
    char *bytes = NULL;
    arrsetcap(bytes, 1);
    EACH (token, sample->tokens) tokenizer_decode(prompts->tokenizer, *token, &bytes);
    return bytes;
}

json_t *sample_record(const Prompts *prompts, const Sample *sample) {
    const char *prompt = prompts->texts[sample->prompt];
    AUTO_ARRAY char *bytes = sample_bytes(prompts, sample);
    json_t *tokens = json_array();
    EACH (token, sample->tokens) json_array_append_new(tokens, json_integer(*token));
    return json_pack("{ss so so so ss}", "event", "sample", "prompt", text_json(prompt, strlen(prompt)), "text",
                     text_json(bytes, arrlen(bytes)), "tokens", tokens, "finish",
                     sample->finish == FINISH_EOS ? "eos" : "length");
}
