#include "checkpoints/hub/cache.h"

#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wordexp.h>

#include "base/memory.h"
#include "checkpoints/formats/stored.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

static bool is_on(const char *variables) {
    const char *value = http_environment(variables);
    const char *const truths[] = {"1", "on", "yes", "true"};
    for (int i = 0; value && i < COUNT_OF(truths); i++)
        if (!strcasecmp(value, truths[i])) return true;
    return false;
}

bool hub_is_offline(void) { return is_on("HF_HUB_OFFLINE TRANSFORMERS_OFFLINE"); }
bool hub_withholds_token(void) { return is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"); }

Path hub_endpoint(void) {
    const char *given = http_environment("HF_ENDPOINT");
    Path endpoint = path_format("%s", given ? given : "https://huggingface.co");
    for (size_t end = strlen(endpoint.text); end && endpoint.text[end - 1] == '/'; end--) endpoint.text[end - 1] = '\0';
    return endpoint;
}

/* Returns the path that the environment variables give, or else `usual`, with ~ and $NAME expanded. */
static Path path_setting(const char *variables, const char *usual) {
    const char *given = http_environment(variables), *text = given ? given : usual;
    bool from_home = text[0] == '~' && (text[1] == '/' || !text[1]);
    Path quoted = from_home ? path_format("~/\"%s\"", text + 1 + (text[1] == '/')) : path_format("\"%s\"", text);
    wordexp_t words = {0};
    bool expanded = wordexp(quoted.text, &words, WRDE_NOCMD | WRDE_UNDEF) == 0;
    Path path = path_format("%s", expanded && words.we_wordc == 1 ? words.we_wordv[0] : text);
    if (expanded) wordfree(&words);
    return path;
}

static Path home_folder(void) {
    return path_setting("HF_HOME", path_join(path_setting("XDG_CACHE_HOME", "~/.cache").text, "huggingface").text);
}

/* The first word in a small file, or nothing. */
static Path read_word(const char *path) {
    Path word = {""};
    AUTO(file_close_at) FILE *file = fopen(path, "re");
    if (file && fscanf(file, "%4095s", word.text) != 1) word.text[0] = '\0';
    return word;
}

char *hub_token(void) {
    if (hub_withholds_token()) return NULL;
    const char *given = http_environment("HF_TOKEN HUGGING_FACE_HUB_TOKEN");
    Path token = {""};
    if (given)
        sscanf(given, "%4095s", token.text);
    else
        token = read_word(path_setting("HF_TOKEN_PATH", path_join(home_folder().text, "token").text).text);
    return token.text[0] ? memory_format("%s", token.text) : NULL;
}

static bool is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool hub_is_commit(const char *text) { return is_hex(text, SHA1_DIGITS); }

HubCache hub_cache_for(const char *id) {
    Path root = path_setting("HF_HUB_CACHE HUGGINGFACE_HUB_CACHE", path_join(home_folder().text, "hub").text);
    const char *slash = strchr(id, '/');
    Path name =
        slash ? path_format("models--%.*s--%s", (int)(slash - id), id, slash + 1) : path_format("models--%s", id);
    return (HubCache){.folder = path_join(root.text, name.text),
                      .locks = path_join(path_join(root.text, ".locks").text, name.text)};
}

Path hub_cache_snapshot(const HubCache *cache) {
    return path_format("%s/snapshots/%s", cache->folder.text, cache->commit);
}

bool hub_cache_has(const HubCache *cache, const char *file) {
    return cache->commit[0] && path_exists(path_join(hub_cache_snapshot(cache).text, file).text);
}

static Status create_parent(Path path) { return folder_create(path_parent(path.text).text); }

/* Waits for a lock that huggingface_hub takes too. Closing the file frees it. */
static Status lock(const HubCache *cache, const char *name, FILE **file) {
    Path path = path_format("%s/%s.lock", cache->locks.text, name);
    TRY(create_parent(path));
    TRY(file_create(path.text, file));
    fchmod(fileno(*file), 0664); /* so that a group can share the cache; only the file's owner can, or needs to */
    /* Any error but EWOULDBLOCK means that the file system has no locks. */
    if (flock(fileno(*file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return OK;
    notice("waiting for another process that holds %s", path.text);
    return flock(fileno(*file), LOCK_EX) ? fail_errno("cannot lock %s", path.text) : OK;
}

static Path ref_path(const HubCache *cache, const char *revision) {
    return path_format("%s/refs/%s", cache->folder.text, revision);
}

void hub_cache_read_ref(HubCache *cache, const char *revision) {
    Path commit = read_word(ref_path(cache, revision).text);
    if (hub_is_commit(commit.text)) memcpy(cache->commit, commit.text, sizeof cache->commit);
}

Status hub_cache_write_ref(const HubCache *cache, const char *revision) {
    Path ref = ref_path(cache, revision), draft = path_format("%s.incomplete", ref.text);
    if (hub_is_commit(revision) || !strcmp(read_word(ref.text).text, cache->commit)) return OK;
    AUTO(file_close_at) FILE *held = NULL;
    TRY(lock(cache, "refs", &held));
    TRY(create_parent(ref));
    TRY(file_write(draft.text, cache->commit, SHA1_DIGITS));
    return rename(draft.text, ref.text) ? fail_errno("cannot write %s", ref.text) : OK;
}

static Path absence_mark(const HubCache *cache, const char *file) {
    return path_format("%s/.no_exist/%s/%s", cache->folder.text, cache->commit, file);
}

bool hub_cache_known_absent(const HubCache *cache, const char *file) {
    return cache->commit[0] && path_exists(absence_mark(cache, file).text);
}

void hub_cache_mark_absent(const HubCache *cache, const char *file) {
    Path mark = absence_mark(cache, file); /* it only saves a request, so a read-only cache may refuse it */
    if (create_parent(mark) == OK) file_write(mark.text, "", 0);
}

static void digest_piece(void *digest, const void *bytes, size_t size) { EVP_DigestUpdate(digest, bytes, size); }

static void digest_close(EVP_MD_CTX **digest) { EVP_MD_CTX_free(*digest); }

/* An etag is a large file's SHA-256, or the SHA-1 that git gives a small one. */
static Status hash_matches(const char *path, const char *etag, bool *matches) {
    AUTO(stored_close) StoredFile *file = NULL;
    TRY(stored_open(path, &file));
    bool in_git = is_hex(etag, SHA1_DIGITS);
    AUTO(digest_close) EVP_MD_CTX *digest = EVP_MD_CTX_new();
    if (!digest || !EVP_DigestInit(digest, in_git ? EVP_sha1() : EVP_sha256())) return fail("cannot hash %s", path);
    AUTO_FREE char *git_header = memory_format("blob %lld", (long long)file->size);
    if (in_git) digest_piece(digest, git_header, strlen(git_header) + 1);
    TRY(stored_scan(file, digest_piece, digest));

    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    EVP_DigestFinal(digest, hash, &size);
    for (unsigned i = 0; i < size; i++) sprintf(digits + 2 * i, "%02x", hash[i]);
    *matches = !strcmp(digits, etag);
    return OK;
}

static Status download_blob(Http *http, const char *url, const char *file, const char *etag, const char *blob) {
    Path partial = path_format("%s.incomplete", blob);
    bool verifiable = is_hex(etag, SHA1_DIGITS) || is_hex(etag, SHA256_DIGITS);
    if (!verifiable) {
        notice("the server gives no hash of %s, so only its length is checked", file);
        unlink(partial.text);
    }
    for (int tries = 0; tries < 2; tries++) { /* the first try may have resumed a corrupt partial file */
        bool good = !verifiable;
        TRY(http_download(http, url, partial.text, file));
        if (verifiable) TRY(hash_matches(partial.text, etag, &good));
        if (good) return rename(partial.text, blob) ? fail_errno("cannot create %s", blob) : OK;
        unlink(partial.text);
    }
    return fail("the download does not match its checksum");
}

Status hub_cache_add(const HubCache *cache, Http *http, const char *url, const char *file, const char *etag) {
    Path blob = path_format("%s/blobs/%s", cache->folder.text, etag);
    Path link = path_join(hub_cache_snapshot(cache).text, file);
    AUTO(file_close_at) FILE *held = NULL;
    TRY(lock(cache, etag, &held));
    TRY(create_parent(blob));
    if (!path_exists(blob.text)) TRY(download_blob(http, url, file, etag, blob.text));
    if (path_exists(link.text)) return OK;
    TRY(create_parent(link));
    unlink(link.text); /* one whose blob was deleted */
    return symlink(path_join("../../blobs", etag).text, link.text) ? fail_errno("cannot create %s", link.text) : OK;
}
