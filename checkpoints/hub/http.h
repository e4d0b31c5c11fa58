/* The two requests that the hub takes, with time-outs and retries. libcurl reads the proxy variables itself. */
#pragma once
#include <stdbool.h>

#include "base/status.h"

typedef struct Http Http;

/* The token, which may be NULL, goes only to the scheme, host and port of the URL asked for. */
Http *http_open(const char *token);
void http_close(Http **http);

/* What the hub's headers say of a file. Those that it left out are empty. */
typedef struct {
    long status;
    char commit[64], etag[256], error_code[64];
} HttpFile;

/* Fails only where no answer came, or the server kept asking for another try. */
Status http_head(Http *http, const char *url, HttpFile *file);
/* Continues the file at `path` from its present end and syncs it, with a progress bar. */
Status http_download(Http *http, const char *url, const char *path, const char *label);

/* The first of these variables, separated by spaces, that is set and not empty; else NULL. */
const char *http_environment(const char *names);
/* Percent-encodes one segment of a URL. The result is allocated. */
char *http_escape(const char *text);
