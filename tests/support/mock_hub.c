#include "tests/support/mock_hub.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <openssl/evp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { HUB, STORAGE, CLOSED, PORTS };

MockBehaviour mock;
static int sockets[PORTS], requests;
static Path addresses[PORTS], request_log;
static pthread_t thread;

typedef struct {
    int port, connection;
    char method[8], target[512], owner[64], name[64], revision[64], file[128], authorization[128];
    size_t from;
} Request;

static bool read_request(Request *request) {
    char text[4096] = "";
    for (size_t size = 0; !strstr(text, "\r\n\r\n");) {
        ssize_t got = read(request->connection, text + size, sizeof text - 1 - size);
        if (got <= 0 || text[0] < 'A') return false; /* a TLS greeting starts lower */
        size += got;
    }
    sscanf(text, "%7s %511s", request->method, request->target);
    const char *range = strstr(text, "Range: bytes="), *authorization = strstr(text, "Authorization: ");
    if (range) request->from = strtoul(strchr(range, '=') + 1, NULL, 10);
    if (authorization) sscanf(authorization, "Authorization: %127[^\r]", request->authorization);
    request_log =
        path_format("%s%s %s %s%s%s%s\n", request_log.text, request->port == HUB ? "hub" : "storage", request->method,
                    request->target, range ? path_format(" from %zu", request->from).text : "",
                    authorization ? " " : "", request->authorization);
    const char *path = request->target[0] == '/' ? request->target : strchr(request->target + strlen("http://"), '/');
    return sscanf(path, "/%63[^/]/%63[^/]/resolve/%63[^/]/%127s", request->owner, request->name, request->revision,
                  request->file) == 4;
}

static void reply(const Request *request, int status, size_t length, const char *headers) {
    dprintf(request->connection, "HTTP/1.1 %d Mock\r\nConnection: close\r\nContent-Length: %zu\r\n%s\r\n", status,
            length, headers);
}

static void wait_for_hang_up(const Request *request) { poll(&(struct pollfd){request->connection, POLLIN, 0}, 1, -1); }

static Path hash_of(const Mapping *file, bool large) {
    Path git_header = path_format("blob %zu", file->size), digits = {""};
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned size;
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    EVP_DigestInit(digest, large ? EVP_sha256() : EVP_sha1());
    EVP_DigestUpdate(digest, git_header.text, large ? 0 : strlen(git_header.text) + 1);
    EVP_DigestUpdate(digest, file->bytes, file->size);
    EVP_DigestFinal(digest, hash, &size);
    EVP_MD_CTX_free(digest);
    for (unsigned i = 0; i < size; i++) sprintf(digits.text + 2 * i, "%02x", hash[i]);
    return digits;
}

static bool take_one(int *count) { return *count > 0 && (*count)--; }

static void send_file(const Request *request, const Mapping *file, bool large, const char *headers) {
    size_t from = mock.ignores_ranges ? 0 : request->from, size = file->size - from;
    if (from >= file->size) return reply(request, 416, 0, "");
    Path range = path_format("%sContent-Range: bytes %zu-%zu/%zu\r\n", headers, from, file->size - 1, file->size);
    reply(request, from ? 206 : 200, size, from ? range.text : headers);
    if (!strcmp(request->method, "HEAD")) return;
    AUTO_FREE char *body = memcpy(memory_zeroed(size, 1), file->bytes + from, size);
    if (large && take_one(&mock.corruptions)) body[size - 1] ^= 1;
    if (large && take_one(&mock.stalls)) return wait_for_hang_up(request);
    bool cut = large && take_one(&mock.cuts);
    send(request->connection, body, cut ? (size_t)smaller(MOCK_CUT_BYTES, size) : size, 0);
}

static void answer(const Request *request) {
    if (mock.silent) return wait_for_hang_up(request);
    if (take_one(&mock.busy)) return reply(request, 503, 0, path_format("Retry-After: %d\r\n", mock.retry_after).text);
    if (take_one(strcmp(request->method, "HEAD") ? &mock.limited_gets : &mock.limited_heads))
        return reply(request, 429, 0, path_format("ratelimit: %s\r\n", mock.rate_limit).text);
    if (request->port == HUB && mock.needs_token && !strstr(request->authorization, mock.needs_token))
        return reply(request, 401, 0, "");
    if (!strcmp(request->owner, "renamed"))
        return reply(request, 307, 0,
                     path_format("Location: /owner/%s\r\n", request->target + strlen("/renamed/")).text);
    Path folder = path_format("served/%s/%s", request->owner, request->name);
    if (!path_is_folder(folder.text)) return reply(request, 404, 0, "X-Error-Code: RepoNotFound\r\n");
    if (!strcmp(request->revision, "absent")) return reply(request, 404, 0, "X-Error-Code: RevisionNotFound\r\n");

    bool moved = mock.moves_after && ++requests > mock.moves_after && strcmp(request->revision, MOCK_COMMIT) != 0;
    Path commit = path_format("x-repo-commit: %s\r\n", moved ? MOCK_NEXT_COMMIT : MOCK_COMMIT);
    AUTO(file_unmap) Mapping file = {0};
    if (file_map(path_join(folder.text, request->file).text, &file))
        return mock.mirror ? reply(request, 403, 0, "")
                           : reply(request, 404, 0, path_format("%sX-Error-Code: EntryNotFound\r\n", commit.text).text);

    bool large = !fnmatch("*.safetensors", request->file, 0);
    Path etag = large && mock.etag ? path_format("%s", mock.etag) : hash_of(&file, large);
    if (request->port == STORAGE && !strcmp(request->method, "HEAD")) return reply(request, 403, 0, "");
    if (request->port == STORAGE) return send_file(request, &file, large, "ETag: \"the-storage's-own\"\r\n");
    if (!large || mock.mirror)
        return send_file(request, &file, large, path_format("%setag: W/\"%s\"\r\n", commit.text, etag.text).text);
    Path etags = mock.unlinked ? path_format("ETag: \"%s\"", etag.text)
                               : path_format("X-Linked-Etag: \"%s\"\r\nETag: \"the-pointer's\"", etag.text);
    Path redirect = path_format("%s%s\r\nLocation: %s/%s/resolve/x/%s\r\n", commit.text, etags.text,
                                addresses[STORAGE].text, folder.text + strlen("served/"), request->file);
    reply(request, 302, 0, redirect.text);
}

static void *serve(void *unused) {
    struct pollfd ports[] = {{sockets[HUB], POLLIN, 0}, {sockets[STORAGE], POLLIN, 0}};
    while (poll(ports, COUNT_OF(ports), -1) > 0) {
        Request request = {.port = ports[HUB].revents ? HUB : STORAGE};
        request.connection = accept4(sockets[request.port], NULL, NULL, SOCK_CLOEXEC);
        if (request.connection < 0) break;
        if (read_request(&request)) answer(&request);
        close(request.connection);
    }
    return unused;
}

static void forget_the_users_settings(void) {
    for (char **entry = environ; *entry;) {
        Path name = path_format("%.*s", (int)strcspn(*entry, "="), *entry);
        if (fnmatch("@(HF_*|HUGGING*|TRANSFORMERS_*|*_proxy)", name.text, FNM_EXTMATCH | FNM_CASEFOLD)) {
            entry++;
        } else {
            unsetenv(name.text);
            entry = environ;
        }
    }
}

int mock_hub_start(void **state) {
    if (scratch_enter(state)) return -1;
    for (int port = 0; port < PORTS; port++) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        socklen_t size = sizeof address;
        sockets[port] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (bind(sockets[port], (struct sockaddr *)&address, size) || (port != CLOSED && listen(sockets[port], 16)) ||
            getsockname(sockets[port], (struct sockaddr *)&address, &size))
            return -1;
        addresses[port] = path_format("http://127.0.0.1:%d", ntohs(address.sin_port));
    }
    forget_the_users_settings();
    setenv("HF_ENDPOINT", path_format("%s//", addresses[HUB].text).text, 1);
    setenv("HF_HOME", "home", 1);
    signal(SIGPIPE, SIG_IGN);
    mock = (MockBehaviour){0};
    requests = 0;
    mock_hub_take_log();
    return pthread_create(&thread, NULL, serve, NULL);
}

int mock_hub_stop(void **state) {
    shutdown(sockets[HUB], SHUT_RDWR);
    pthread_join(thread, NULL);
    for (int port = 0; port < PORTS; port++) close(sockets[port]);
    return scratch_leave(state);
}

const char *mock_hub_address(void) { return addresses[HUB].text; }
const char *mock_closed_address(void) { return addresses[CLOSED].text; }

const char *mock_hub_take_log(void) {
    static Path taken;
    taken = request_log;
    request_log = (Path){""};
    return taken.text;
}
