#include "checkpoints/hub/hub.h"

#include <regex.h>

#include "base/memory.h"
#include "checkpoints/formats/config_json.h"
#include "checkpoints/formats/foreign.h"
#include "checkpoints/formats/generation.h"
#include "checkpoints/formats/safetensors.h"
#include "checkpoints/hub/cache.h"
#include "data/tokenizer/chat_template.h"

static bool matches(const char *text, const char *pattern) {
    regex_t regex;
    if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB)) return false;
    bool found = regexec(&regex, text, 0, NULL, 0) == 0;
    regfree(&regex);
    return found;
}

#define WORD "[A-Za-z0-9_][A-Za-z0-9_.-]*"

bool hub_is_id(const char *name) {
    return strlen(name) < 200 && matches(name, "^(" WORD "/)?" WORD "(@" WORD "(/" WORD ")*)?$") &&
           !matches(name, "^[^@]*--"); /* which stands for the slash in the cache */
}

/* The state of fetching a repository's files, which must all come from one commit. */
typedef struct {
    const char *id, *revision;
    HubCache cache;
    Http *http;  /* NULL where only the cache is searched */
    long status; /* the hub's answer for the last file that it did not give */
} Visit;

static Path file_url(const Visit *visit, const char *file) {
    AUTO_FREE char *revision = http_escape(visit->revision), *name = http_escape(file);
    return path_format("%s/%s/resolve/%s/%s", hub_endpoint().text, visit->id, revision, name);
}

/* Asks about a file, and fixes the visit's commit at the first answer that names one. */
static Status ask(Visit *visit, const char *file, HttpFile *answer) {
    char *commit = visit->cache.commit;
    TRY(http_head(visit->http, file_url(visit, file).text, answer));
    if (!hub_is_commit(answer->commit)) return OK;
    if (!commit[0]) memcpy(commit, answer->commit, sizeof visit->cache.commit);
    if (!strcmp(commit, answer->commit)) return OK;
    visit->revision = commit; /* the branch has moved since the first file */
    return http_head(visit->http, file_url(visit, file).text, answer);
}

static Status download(Visit *visit, const char *file) {
    HttpFile answer;
    TRY(ask(visit, file, &answer));
    if (!strcmp(answer.error_code, "RevisionNotFound")) return fail("there is no revision %s", visit->revision);
    if (answer.status == 401 || answer.status == 403 || answer.status == 404) {
        visit->status = answer.status;
        if (hub_is_commit(answer.commit) && !strcmp(answer.error_code, "EntryNotFound"))
            hub_cache_mark_absent(&visit->cache, file);
        return OK;
    }
    if (answer.status >= 400) return fail("HTTP status %ld", answer.status);
    if (!hub_is_commit(answer.commit) || !stored_is_plain_name(answer.etag))
        return fail("the answer has no usable X-Repo-Commit and ETag; does HF_ENDPOINT name a hub?");
    if (hub_cache_has(&visit->cache, file)) return OK;
    return hub_cache_add(&visit->cache, visit->http, file_url(visit, file).text, file, answer.etag);
}

/* Brings a file into the cache, if the repository has it. */
static Status fetch_if_there(Visit *visit, const char *file) {
    if (!visit->http || hub_cache_has(&visit->cache, file) || hub_cache_known_absent(&visit->cache, file)) return OK;
    return download(visit, file) ? fail_within("the request to the hub for %s of %s failed", file, visit->id) : OK;
}

static Status fail_absent(const Visit *visit, const char *file) {
    if (!visit->http) return fail("the cache (%s) has no %s", visit->cache.folder.text, file);
    if (visit->cache.commit[0] && visit->status != 401 && visit->status != 403)
        return fail("%s on the hub has no %s", visit->id, file);
    return fail("the hub gives no %s of %s (HTTP status %ld); a private or gated model needs HF_TOKEN%s", file,
                visit->id, visit->status,
                hub_withholds_token() ? ", which HF_HUB_DISABLE_IMPLICIT_TOKEN holds back" : "");
}

static Status fetch(Visit *visit, const char *file) {
    TRY(fetch_if_there(visit, file));
    return hub_cache_has(&visit->cache, file) ? OK : fail_absent(visit, file);
}

static Status fetch_tokenizer_if_there(Visit *visit) {
    TRY(fetch_if_there(visit, "tokenizer.json"));
    if (!hub_cache_has(&visit->cache, "tokenizer.json")) {
        TRY(fetch_if_there(visit, "vocab.json"));
        TRY(fetch_if_there(visit, "merges.txt"));
    }
    const char *const others[] = {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                                  CHAT_TEMPLATE_FILE, CONFIG_FILE};
    for (int i = 0; i < COUNT_OF(others); i++) TRY(fetch_if_there(visit, others[i]));
    return OK;
}

static Status fetch_tokenizer(Visit *visit) {
    TRY(fetch_tokenizer_if_there(visit));
    bool found = visit->cache.commit[0] && tokenizer_in_folder(hub_cache_snapshot(&visit->cache).text);
    return found ? OK : fail_absent(visit, "tokenizer.json or merges.txt");
}

/* Fails because the repository lacks `file`. If it has the file `instead`, the message names that one's format. */
static Status fail_absent_or_foreign(Visit *visit, const char *file, const char *instead) {
    HttpFile answer;
    if (visit->http && visit->cache.commit[0] && ask(visit, instead, &answer) == OK && answer.status < 400)
        TRY(foreign_refuse_file(path_join(visit->id, instead).text, FOREIGN_MODEL));
    return fail_absent(visit, file);
}

static Status fetch_weights(Visit *visit) {
    TRY(fetch_if_there(visit, WEIGHTS_FILE));
    if (hub_cache_has(&visit->cache, WEIGHTS_FILE)) return OK;
    TRY(fetch_if_there(visit, WEIGHTS_INDEX_FILE));
    if (!hub_cache_has(&visit->cache, WEIGHTS_INDEX_FILE))
        return fail_absent_or_foreign(visit, WEIGHTS_FILE, PICKLED_WEIGHTS_FILE);
    AUTO_STRINGS char **shards = NULL;
    TRY(safetensors_list_shards(path_join(hub_cache_snapshot(&visit->cache).text, WEIGHTS_INDEX_FILE).text, &shards));
    EACH (shard, shards) TRY(fetch(visit, *shard));
    return OK;
}

static Status fetch_model(Visit *visit) {
    TRY(fetch_if_there(visit, CONFIG_FILE));
    if (!hub_cache_has(&visit->cache, CONFIG_FILE)) return fail_absent_or_foreign(visit, CONFIG_FILE, ADAPTER_FILE);
    Config config; /* another kind of model is refused before its weights are downloaded */
    TRY(config_json_read(hub_cache_snapshot(&visit->cache).text, &config));
    TRY(fetch_tokenizer_if_there(visit));
    TRY(fetch_if_there(visit, GENERATION_FILE));
    return fetch_weights(visit);
}

typedef struct {
    Path typed, id, revision;
    Status (*fetch_files)(Visit *visit);
} Request;

static Status visit_repository(const Request *request, const char *id, Http *http, Path *folder) {
    const char *revision = request->revision.text;
    Visit visit = {.id = id, .revision = revision, .cache = hub_cache_for(id), .http = http};
    if (hub_is_commit(revision))
        memcpy(visit.cache.commit, revision, sizeof visit.cache.commit);
    else if (!http)
        hub_cache_read_ref(&visit.cache, revision);
    TRY(request->fetch_files(&visit));
    *folder = hub_cache_snapshot(&visit.cache);
    /* The ref moves last, so that an interrupted update leaves the older copy in use. */
    if (http && hub_cache_write_ref(&visit.cache, revision)) notice("%s", status_message());
    return OK;
}

/* Other tools cache "gpt2" under that name, without its owner. */
static Status from_cache(const Request *request, Path *folder) {
    if (visit_repository(request, request->typed.text, NULL, folder) == OK) return OK;
    return visit_repository(request, request->id.text, NULL, folder);
}

static Status from_hub_or_cache(const Request *request, Path *folder) {
    if (hub_is_offline())
        return from_cache(request, folder) ? fail("%s, which HF_HUB_OFFLINE forbids fetching", status_message()) : OK;
    AUTO_FREE char *token = hub_token();
    AUTO(http_close) Http *http = http_open(token);
    if (visit_repository(request, request->id.text, http, folder) == OK) return OK;
    AUTO_FREE char *cause = memory_format("%s", status_message());
    if (from_cache(request, folder)) return fail("%s", cause);
    notice("%s; using the cached copy", cause);
    return OK;
}

static Request request_for(const char *id, Status (*fetch_files)(Visit *visit)) {
    const char *at = strchrnul(id, '@');
    Path typed = path_format("%.*s", (int)(at - id), id);
    bool original = matches(typed.text, "^gpt2(-medium|-large|-xl)?$");
    return (Request){.typed = typed,
                     .id = original ? path_join("openai-community", typed.text) : typed,
                     .revision = path_format("%s", *at ? at + 1 : "main"),
                     .fetch_files = fetch_files};
}

Status hub_fetch_model(const char *id, Path *folder) {
    Request request = request_for(id, fetch_model);
    return from_hub_or_cache(&request, folder);
}

Status hub_fetch_tokenizer(const char *id, Path *folder) {
    Request request = request_for(id, fetch_tokenizer);
    /* GPT-2's own never changes, and it is the default: a machine behind a firewall should not wait on each start. */
    if (!strcmp(id, "gpt2") && from_cache(&request, folder) == OK) return OK;
    return from_hub_or_cache(&request, folder);
}
