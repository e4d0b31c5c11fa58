#include "sample/prompts.h"

#include "base/memory.h"
#include "base/text.h"
#include "data/inputs.h"
#include "data/readers/reader.h"

static Token *encode(const Tokenizer *tokenizer, const Rules *rules, const char *text) {
    Token *tokens = NULL;
    EACH (token, tokenizer_opening(tokenizer)) arrput(tokens, *token);
    tokenizer_encode(tokenizer, text, strlen(text), SPECIALS_AS_IDS, &tokens);
    EACH (token, tokenizer_closing(tokenizer)) arrput(tokens, *token);
    if (!arrlen(tokens)) arrput(tokens, rules->start);
    return tokens;
}

static Status check_ids(const Tokenizer *tokenizer, const Token *tokens, int vocab) {
    EACH (token, tokens) {
        if (*token < vocab) continue;
        AUTO_ARRAY char *name = NULL;
        tokenizer_decode(tokenizer, *token, &name);
        return fail("the token %.*s has id %d, and the model has only %d ids", (int)arrlen(name), name, *token, vocab);
    }
    return OK;
}

Status prompts_open(Prompts *prompts, const SampleSettings *settings, const Tokenizer *tokenizer, const Rules *rules,
                    int seq) {
    *prompts = (Prompts){.tokenizer = tokenizer};
    EACH (text, settings->prompts) arrput(prompts->texts, *text);
    if (!prompts->texts) {
        AUTO_ARRAY Token *usual = encode(tokenizer, rules, DEFAULT_PROMPT);
        arrput(prompts->texts, arrlen(usual) < seq ? DEFAULT_PROMPT : "");
    }
    if (arrlen(prompts->texts) * settings->samples > MAX_SAMPLES)
        return fail_usage("%s prompts x --samples %d is more than the limit of %s samples",
                          text_count(arrlen(prompts->texts)).text, settings->samples, text_count(MAX_SAMPLES).text);
    int64_t longest = 0;
    EACH (text, prompts->texts) {
        arrput(prompts->tokens, encode(tokenizer, rules, *text));
        if (check_ids(tokenizer, arrlast(prompts->tokens), rules->vocab))
            return fail_within("prompt %td", arrlen(prompts->tokens));
        longest = larger(longest, arrlen(arrlast(prompts->tokens)));
        if (longest >= seq)
            return fail_usage("prompt %td has %s token%s, which leaves no room in a context of %d",
                              arrlen(prompts->tokens), text_count(longest).text, longest == 1 ? "" : "s", seq);
    }
    bool ends_sooner = longest < rules->max_length && rules->max_length <= seq;
    if (longest + settings->max_new_tokens > seq && !ends_sooner)
        notice("samples stop at the context of %d tokens, which leaves the longest prompt %d new ones", seq,
               seq - (int)longest);
    return OK;
}

void prompts_close(Prompts *prompts) {
    EACH (tokens, prompts->tokens) arrfree(*tokens);
    arrfree(prompts->tokens);
    arrfree(prompts->texts);
}

static Status add_prompt(void *context, const char *line, size_t size) {
    char ***texts = context;
    if (arrlen(*texts) == MAX_SAMPLES) return fail("more than the limit of %s prompts", text_count(MAX_SAMPLES).text);
    arrput(*texts, memcpy(memory_zeroed(size + 1, 1), line, size));
    return OK;
}

Status prompts_read(const char *path, char ***texts) {
    int64_t before = arrlen(*texts);
    TRY(reader_visit_lines(path, add_prompt, texts));
    return arrlen(*texts) > before ? OK : fail("%s has no prompts", input_name(path));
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
