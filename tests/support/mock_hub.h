/* A hub on 127.0.0.1, run by a thread of the test. It serves the files in served/OWNER/NAME/, and sends weights to a
 * second port, as the real one sends them to another host. */
#pragma once
#include "tests/support/support.h"

#define MOCK_COMMIT "0123456789abcdef0123456789abcdef01234567"
#define MOCK_NEXT_COMMIT "fedcba9876543210fedcba9876543210fedcba98"

/* How it behaves. Set these between calls to the library. */
typedef struct {
    bool mirror;                     /* answers with no redirect, and with 403 for an absent file */
    bool unlinked;                   /* redirects with the hash in ETag, and no X-Linked-Etag */
    bool ignores_ranges;             /* answers 200 to a Range */
    bool silent;                     /* takes a request and never answers */
    int moves_after;                 /* requests after which every branch is at MOCK_NEXT_COMMIT; 0 for never */
    int busy;                        /* requests still to be refused with 503 */
    int retry_after;                 /* seconds that those ask for */
    int limited_heads, limited_gets; /* requests still to be refused with 429 */
    const char *rate_limit;          /* the RateLimit header of those */
    int cuts;                        /* downloads of weights still to be cut after MOCK_CUT_BYTES */
    int stalls;                      /* downloads of weights still to stop after their headers */
    int corruptions;                 /* downloads of weights still to get a wrong byte */
    const char *etag;                /* in place of the weights' hash */
    const char *needs_token;         /* answers 401 to a request without it */
} MockBehaviour;

enum { MOCK_CUT_BYTES = 2000 };

extern MockBehaviour mock;

/* cmocka set-up and tear-down: a scratch folder, the hub, and an environment that leads nowhere else. */
int mock_hub_start(void **state);
int mock_hub_stop(void **state);
#define hub_test(test) cmocka_unit_test_setup_teardown(test, mock_hub_start, mock_hub_stop)

/* Addresses: the hub's own, and one that is ours and refuses connections. */
const char *mock_hub_address(void);
const char *mock_closed_address(void);

/* One line a request since the last call: "hub" or "storage", method, target, then any range and authorization. */
const char *mock_hub_take_log(void);
