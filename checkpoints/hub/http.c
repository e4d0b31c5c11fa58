#include "checkpoints/hub/http.h"

#define CURL_DISABLE_DEPRECATION /* what replaces CURLOPT_PROTOCOLS is unknown to libcurl before 7.85 */
#include <curl/curl.h>
#include <math.h>
#include <time.h>
#include <unistd.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/text.h"

enum { RETRIES = 4, FIRST_PAUSE_MS = 500, LONGEST_PAUSE_MS = 60000, TIMEOUT_SECONDS = 10, REDIRECTS = 10 };

struct Http {
    CURL *curl;
    char *token;
    bool answered; /* until the server has, it is taken to be out of reach at the first failure to connect */
    curl_off_t limited_seconds; /* until the hub takes requests again, if the last one used up its allowance */
    char error[CURL_ERROR_SIZE];
};

const char *http_environment(const char *names) {
    AUTO_FREE char *list = memory_format("%s", names);
    for (char *rest = list; rest;) {
        const char *value = getenv(strsep(&rest, " "));
        if (value && *value) return value;
    }
    return NULL;
}

char *http_escape(const char *text) {
    char *escaped = curl_easy_escape(NULL, text, 0);
    char *copy = memory_format("%s", escaped ? escaped : "");
    curl_free(escaped);
    return copy;
}

Http *http_open(const char *token) {
    Http *http = memory_zeroed(1, sizeof *http);
    http->token = token ? memory_format("%s", token) : NULL;
    return http;
}

void http_close(Http **http) {
    if (!*http) return;
    curl_easy_cleanup((*http)->curl);
    free((*http)->token);
    free(*http);
    *http = NULL;
}

static long timeout_seconds(const char *variable) {
    const char *text = http_environment(variable);
    double seconds = text ? strtod(text, NULL) : 0;
    return seconds > 0 && seconds < 1e6 ? (long)ceil(seconds) : TIMEOUT_SECONDS;
}

/* The hub states its limit as the requests remaining and the seconds until there are more:
 *     RateLimit: "resolvers";r=0;t=55 */
static size_t note_rate_limit(char *bytes, size_t one, size_t size, void *http) {
    (void)one;
    AUTO_FREE char *line = memory_format("%.*s", (int)size, bytes);
    char seconds[10];
    if (!strncasecmp(line, "RateLimit:", strlen("RateLimit:")) &&
        sscanf(line, "%*[^;]; r = 0 ; t = %9[0-9]", seconds) == 1)
        ((Http *)http)->limited_seconds = strtol(seconds, NULL, 10) + 1;
    return size;
}

/* One handle serves every request, so that they share a connection. */
static Status prepare(Http *http, const char *url) {
    if (!http->curl) http->curl = curl_easy_init();
    CURL *curl = http->curl;
    if (!curl) return fail("cannot start libcurl");
    curl_easy_reset(curl);
    http->limited_seconds = 0;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ingot");
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->error);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS,
                     (long)(CURLPROTO_HTTPS | (strncasecmp(url, "https:", 6) ? CURLPROTO_HTTP : 0)));
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, note_rate_limit);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, http);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_seconds("HF_HUB_ETAG_TIMEOUT"));
    if (http->token) { /* libcurl drops it at a redirect to another scheme, host or port */
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, http->token);
    }
    const char *bundle = http_environment("CURL_CA_BUNDLE SSL_CERT_FILE REQUESTS_CA_BUNDLE");
    const char *certificates = http_environment("SSL_CERT_DIR");
    if (bundle) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    if (certificates) curl_easy_setopt(curl, CURLOPT_CAPATH, certificates);
    return OK;
}

static long status_code(const Http *http) {
    long status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* Leaves a message for a request that broke or met a busy server, and says whether another try may go better. */
static bool worth_retrying(Http *http, CURLcode code) {
    long status = status_code(http);
    http->answered |= status != 0;
    if (code == CURLE_OK) {
        status_set(NULL, "HTTP status %ld", status);
        return status == 408 || status == 429 || status >= 500;
    }
    status_set(NULL, "%s", http->error[0] ? http->error : curl_easy_strerror(code));
    switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT: return http->answered;
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    default: return false;
    }
}

/* Fails once the retries are spent. */
static Status pause_before_retry(const Http *http, int retries_so_far) {
    if (retries_so_far >= RETRIES) return FAILED;
    curl_off_t asked = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &asked);
    if (status_code(http) == 429) asked = larger(asked, http->limited_seconds);
    if (asked > LONGEST_PAUSE_MS / 1000)
        return fail("%s; the server asks for a pause of %s", status_message(), text_duration((double)asked).text);
    int64_t ms = larger(FIRST_PAUSE_MS << retries_so_far, larger(asked, 0) * 1000);
    notice("the hub: %s; trying again in %s", status_message(), text_duration((double)ms / 1000).text);
    nanosleep(&(struct timespec){.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000}, NULL);
    return OK;
}

typedef struct {
    Http *http;
    const char *url;
    HttpFile *file;
    bool linked;  /* the hub has given the hash of a file that it keeps elsewhere */
    bool leaving; /* it redirects to another scheme, host or port */
} Head;

/* The storage's address may be signed for GET alone, and its etags are its own. */
static bool stops_short(const Head *head) {
    return head->linked || (head->leaving && head->file->commit[0] && head->file->etag[0]);
}

static bool same_url_part(CURLU *a, CURLU *b, CURLUPart part) {
    char *of_a = NULL;
    char *of_b = NULL;
    bool same = !curl_url_get(a, part, &of_a, CURLU_DEFAULT_PORT) &&
                !curl_url_get(b, part, &of_b, CURLU_DEFAULT_PORT) && !strcasecmp(of_a, of_b);
    curl_free(of_a);
    curl_free(of_b);
    return same;
}

/* Whether a redirect from `url` stays on its scheme, host and port. The location may be relative. */
static bool same_origin(const char *url, const char *location) {
    CURLU *from = curl_url();
    curl_url_set(from, CURLUPART_URL, url, 0);
    CURLU *to = curl_url_dup(from);
    bool same = !curl_url_set(to, CURLUPART_URL, location, 0) && same_url_part(from, to, CURLUPART_SCHEME) &&
                same_url_part(from, to, CURLUPART_HOST) && same_url_part(from, to, CURLUPART_PORT);
    curl_url_cleanup(from);
    curl_url_cleanup(to);
    return same;
}

/* Copies the header's value, without quotes or a weak etag's mark, if the line has that header. */
static bool take_header(const char *line, const char *name, char *value, size_t size) {
    if (strncasecmp(line, name, strlen(name)) != 0) return false;
    line += strlen(name);
    line += strspn(line, " \t");
    line += strncmp(line, "W/", 2) ? 0 : 2;
    line += *line == '"';
    snprintf(value, size, "%.*s", (int)strcspn(line, "\" \r\n"), line);
    return true;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *context) {
    Head *head = context;
    note_rate_limit(bytes, one, size, head->http);
    HttpFile *file = head->file;
    AUTO_FREE char *line = memory_format("%.*s", (int)size, bytes);
    take_header(line, "X-Repo-Commit:", file->commit, sizeof file->commit);
    take_header(line, "X-Error-Code:", file->error_code, sizeof file->error_code);
    head->linked |= take_header(line, "X-Linked-Etag:", file->etag, sizeof file->etag);
    if (!head->linked) take_header(line, "ETag:", file->etag, sizeof file->etag);
    Path location;
    if (take_header(line, "Location:", location.text, sizeof location.text))
        head->leaving = !same_origin(head->url, location.text);
    bool last_line = strspn(line, "\r\n") == size;
    return last_line && stops_short(head) ? 0 : size;
}

Status http_head(Http *http, const char *url, HttpFile *file) {
    for (int retries = 0;; retries++) {
        *file = (HttpFile){0};
        Head head = {.http = http, .url = url, .file = file};
        TRY(prepare(http, url));
        curl_easy_setopt(http->curl, CURLOPT_NOBODY, 1L);
        curl_easy_setopt(http->curl, CURLOPT_TIMEOUT, timeout_seconds("HF_HUB_ETAG_TIMEOUT"));
        curl_easy_setopt(http->curl, CURLOPT_HEADERFUNCTION, on_header);
        curl_easy_setopt(http->curl, CURLOPT_HEADERDATA, &head);
        CURLcode code = curl_easy_perform(http->curl);
        if (code == CURLE_WRITE_ERROR && stops_short(&head)) code = CURLE_OK;
        file->status = status_code(http);
        if (!worth_retrying(http, code)) return code == CURLE_OK ? OK : FAILED;
        TRY(pause_before_retry(http, retries));
    }
}

typedef struct {
    const Http *http;
    const char *label;
    FILE *file;
    int64_t start, size; /* of the file, before this request and now */
    int write_error;
} Download;

static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    (void)one;
    Download *download = context;
    long status = status_code(download->http);
    if (status != 200 && status != 206) return size; /* an error page */
    bool starts_again = status == 200 && download->start;
    if (starts_again) download->start = download->size = 0;
    if ((starts_again && (fflush(download->file) || ftruncate(fileno(download->file), 0))) ||
        fwrite(bytes, 1, size, download->file) != size) {
        download->write_error = errno;
        return 0;
    }
    download->size += (int64_t)size;

    curl_off_t length = -1;
    curl_easy_getinfo(download->http->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    AUTO_FREE char *label = memory_format("%s, %s", download->label, text_bytes(download->size).text);
    progress_show(length > 0 ? (double)download->size / ((double)download->start + (double)length) : -1, label);
    return size;
}

Status http_download(Http *http, const char *url, const char *path, const char *label) {
    AUTO(file_close_at) FILE *file = fopen(path, "ae");
    if (!file) return fail_errno("cannot create %s", path);
    Download download = {.http = http, .label = label, .file = file, .size = ftello(file)};
    for (int64_t retries = 0, furthest = download.size;; retries++) {
        download.start = download.size;
        AUTO_FREE char *range = download.start ? memory_format("%lld-", (long long)download.start) : NULL;
        TRY(prepare(http, url));
        curl_easy_setopt(http->curl, CURLOPT_RANGE, range);
        curl_easy_setopt(http->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
        curl_easy_setopt(http->curl, CURLOPT_LOW_SPEED_TIME, timeout_seconds("HF_HUB_DOWNLOAD_TIMEOUT"));
        curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, on_body);
        curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, &download);
        CURLcode code = curl_easy_perform(http->curl);
        progress_clear();
        if (download.write_error) return fail("cannot write %s: %s", path, strerror(download.write_error));
        long status = status_code(http);
        bool had_it_all = status == 416 && range;
        if (code == CURLE_OK && (status == 200 || status == 206 || had_it_all)) return file_finish(path, &file);
        if (!worth_retrying(http, code)) return FAILED;
        if (download.size > furthest) retries = 0; /* a download that gains ground goes on */
        furthest = larger(furthest, download.size);
        TRY(pause_before_retry(http, (int)retries));
    }
}
