/* One repository in the cache that we share with huggingface_hub, and that library's environment variables.
 *
 *     CACHE/models--OWNER--NAME/refs/REVISION            the commit
 *                               blobs/ETAG               a file's bytes
 *                               snapshots/COMMIT/FILE    a link to the blob
 *                               .no_exist/COMMIT/FILE    marks a file that the commit lacks
 */
#pragma once
#include "base/files.h"
#include "checkpoints/hub/http.h"

bool hub_is_offline(void);
bool hub_withholds_token(void);
/* Returns the hub's URL, without a final slash. */
Path hub_endpoint(void);
/* Returns the access token to send, which the caller frees, or NULL. */
char *hub_token(void);
bool hub_is_commit(const char *text);

typedef struct {
    Path folder, locks;
    char commit[41]; /* empty until known */
} HubCache;

HubCache hub_cache_for(const char *id);
Path hub_cache_snapshot(const HubCache *cache);
bool hub_cache_has(const HubCache *cache, const char *file);

/* Sets the commit, if the cache knows the revision. */
void hub_cache_read_ref(HubCache *cache, const char *revision);
Status hub_cache_write_ref(const HubCache *cache, const char *revision);

bool hub_cache_known_absent(const HubCache *cache, const char *file);
void hub_cache_mark_absent(const HubCache *cache, const char *file);

/* Links the file into the snapshot, after downloading and verifying its blob if no one has yet. */
Status hub_cache_add(const HubCache *cache, Http *http, const char *url, const char *file, const char *etag);
