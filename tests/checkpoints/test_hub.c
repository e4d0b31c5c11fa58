#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/mock_hub.h"
#include "tests/support/models.h"

#define CACHE "home/hub/models--owner--toy"
#define SERVED_WEIGHTS "served/owner/toy/model.safetensors"

/* The pauses between retries are added up and not taken. */
static int64_t paused_ms;

int nanosleep(const struct timespec *pause, struct timespec *left) { /* NOLINT(readability-inconsistent-*) */
    (void)left;
    paused_ms += pause->tv_sec * 1000 + pause->tv_nsec / 1000000;
    return 0;
}

static void publish(const char *id, int64_t step) {
    assert_ok(toy_save("run", step, 0));
    assert_shell(0, "mkdir -p served/%s && cp run/latest/* served/%s", id, id);
    notices_collect();
    paused_ms = 0;
}

static void assert_requested(const char *part) {
    const char *requests = mock_hub_take_log();
    assert_contains(requests, part);
}

static Status try_tokenizer(const char *name) {
    AUTO(tokenizer_close) Tokenizer *tokenizer = NULL;
    return source_open_tokenizer(name, &tokenizer);
}

static void a_model_lands_in_the_standard_cache_once(void **state) {
    (void)state;
    publish("owner/toy", 1);
    assert_toy_model("owner/toy", 1);
    assert_string_equal(notices_collected(), "");
    assert_entries(CACHE "/snapshots/" MOCK_COMMIT,
                   "config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json");
    AUTO_FREE char *ref = read_text(CACHE "/refs/main");
    assert_string_equal(ref, MOCK_COMMIT);
    assert_shell(0, "cd " CACHE "/snapshots/* && "
                    "test $(readlink model.safetensors) = ../../blobs/$(sha256sum <model.safetensors | cut -c-64)");
    assert_shell(0, "test $(stat -c %%a home/hub/.locks/*/*.lock | sort -u) = 664");

    mock_hub_take_log();
    assert_toy_model("owner/toy", 1);
    assert_string_equal(mock_hub_take_log(), "hub HEAD /owner/toy/resolve/main/config.json\n");
    assert_toy_model("owner/toy@" MOCK_COMMIT, 1);
    assert_string_equal(mock_hub_take_log(), "");

    assert_shell(0, "rm " CACHE "/blobs/*"); /* the links now lead nowhere */
    assert_toy_model("owner/toy", 1);
}

static void huggingface_hub_reads_our_cache(void **state) {
    (void)state;
    require_python("huggingface_hub");
    publish("owner/toy", 1);
    assert_toy_model("owner/toy", 1);
    assert_shell(0, "HF_HUB_OFFLINE=1 python3 -c 'import huggingface_hub as hub; cache = hub.scan_cache_dir(); "
                    "assert len(cache.repos) == 1 and not cache.warnings; "
                    "print(hub.hf_hub_download(\"owner/toy\", \"model.safetensors\"))'");
    assert_contains(shell_output(), MOCK_COMMIT "/model.safetensors");
}

static void mirrors_renames_and_revisions_work(void **state) {
    (void)state;
    publish("owner/toy", 1);
    assert_toy_model("renamed/toy@refs/pr/1", 1);
    assert_requested("hub HEAD /owner/toy/resolve/refs%2Fpr%2F1/model.safetensors\n");
    assert_true(path_exists("home/hub/models--renamed--toy/refs/refs/pr/1"));
    mock.mirror = true;
    assert_toy_model("owner/toy", 1);
    assert_null(strstr(mock_hub_take_log(), "storage"));
}

static void a_redirect_to_storage_may_carry_a_plain_etag(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock.unlinked = true;
    assert_toy_model("renamed/toy", 1);
    assert_null(strstr(mock_hub_take_log(), "storage HEAD"));
    assert_string_equal(notices_collected(), "");
}

static void shards_are_fetched_and_absent_files_remembered(void **state) {
    (void)state;
    publish("owner/toy", 1);
    assert_shell(0, "cd served/owner/toy && mv model.safetensors part-1.safetensors");
    write_text(SERVED_WEIGHTS ".index.json", "{\"weight_map\": {\"a\": \"part-1.safetensors\"}}");
    mock.mirror = true;
    assert_toy_model("owner/toy", 1);
    assert_false(path_exists(CACHE "/.no_exist")); /* a refusal is no proof of absence */
    mock.mirror = false;
    assert_toy_model("owner/toy", 1);
    assert_entries(CACHE "/.no_exist/" MOCK_COMMIT,
                   "added_tokens.json chat_template.jinja model.safetensors special_tokens_map.json");
    mock_hub_take_log();
    assert_toy_model("owner/toy", 1);
    assert_string_equal(mock_hub_take_log(), "hub HEAD /owner/toy/resolve/main/config.json\n");
}

static void the_token_goes_to_the_hub_alone(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock.needs_token = "Bearer hf_made_up";
    setenv("HF_TOKEN", "hf_mistaken", 1);
    assert_refused(try_model("owner/toy"), "(HTTP status 401); a private or gated model needs HF_TOKEN");
    assert_null(strstr(status_message(), "hf_mistaken"));

    setenv("HF_TOKEN", "hf_made_up\r\n", 1);
    assert_toy_model("renamed/toy", 1);
    assert_contains(mock_hub_take_log(), "hub GET /owner/toy/resolve/main/model.safetensors Bearer hf_made_up\n"
                                         "storage GET /owner/toy/resolve/x/model.safetensors\n");

    unsetenv("HF_TOKEN");
    write_text("home/token", "hf_made_up\n");
    assert_toy_model("owner/toy", 1);
    assert_string_equal(notices_collected(), "");

    mock_hub_take_log();
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1);
    assert_refused(try_model("owner/other"), "which HF_HUB_DISABLE_IMPLICIT_TOKEN holds back");
    assert_string_equal(mock_hub_take_log(), "hub HEAD /owner/other/resolve/main/config.json\n");
}

static void a_download_resumes_for_as_long_as_it_gains_ground(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock.cuts = 6;
    assert_toy_model("owner/toy", 1);
    assert_requested("/x/model.safetensors from 12000\n");
    assert_int_equal(paused_ms, 6 * 500);
}

static void a_server_without_ranges_starts_again_and_a_later_call_continues(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock = (MockBehaviour){.ignores_ranges = true, .cuts = 100};
    assert_refused(try_model("owner/toy"), "model.safetensors of owner/toy failed");
    assert_int_equal(mock.cuts, 95);
    assert_false(path_exists(CACHE "/refs/main"));
    mock_hub_take_log();
    mock = (MockBehaviour){0};
    assert_toy_model("owner/toy", 1);
    assert_requested("/x/model.safetensors from 2000\n");
}

static void a_leftover_download_may_be_whole_wrong_or_too_long(void **state) {
    (void)state;
    publish("owner/toy", 1);
    const char *leftovers[] = {"cat " SERVED_WEIGHTS, "echo wrong", "cat " SERVED_WEIGHTS " " SERVED_WEIGHTS};
    for (int i = 0; i < COUNT_OF(leftovers); i++) {
        assert_shell(0,
                     "rm -rf home && mkdir -p " CACHE "/blobs && %s >" CACHE "/blobs/$(sha256sum <" SERVED_WEIGHTS
                     " | cut -c-64).incomplete",
                     leftovers[i]);
        assert_toy_model("owner/toy", 1);
        assert_shell(1, "ls " CACHE "/blobs | grep incomplete");
    }
}

static void a_wrong_download_never_enters_the_cache(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock.corruptions = 2;
    assert_refused(try_model("owner/toy"), "does not match its checksum");
    mock.etag = MOCK_COMMIT; /* has the form of git's hash */
    assert_refused(try_model("owner/toy"), "does not match its checksum");
    mock.etag = "../../../outside";
    assert_refused(try_model("owner/toy"), "no usable X-Repo-Commit and ETag");
    assert_shell(0, "test $(ls " CACHE "/blobs | wc -l) = 4");
    mock.etag = "5f3a-1c2";
    assert_toy_model("owner/toy", 1);
    assert_contains(notices_collected(), "no hash of model.safetensors");
}

static void a_busy_hub_is_given_time(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock.busy = 5;
    assert_refused(try_model("owner/toy"), "HTTP status 503");
    assert_int_equal(paused_ms, 500 + 1000 + 2000 + 4000);
    mock = (MockBehaviour){.busy = 1, .retry_after = 3600};
    assert_refused(try_model("owner/toy"), "asks for a pause of 1h");
    paused_ms = 0;
    mock = (MockBehaviour){.busy = 2, .retry_after = 7};
    assert_toy_model("owner/toy", 1);
    assert_int_equal(paused_ms, 14000);
}

static void the_rate_limit_is_waited_out(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock = (MockBehaviour){.limited_heads = 1, .rate_limit = "\"resolvers\";r=0;t=239"};
    assert_refused(try_model("owner/toy"), "HTTP status 429; the server asks for a pause of 4m");
    mock = (MockBehaviour){.limited_heads = 1, .limited_gets = 1, .rate_limit = "\"resolvers\";r=0;t=20"};
    assert_toy_model("owner/toy", 1);
    assert_int_equal(paused_ms, 2 * 21000);
    paused_ms = 0;
    mock = (MockBehaviour){.limited_heads = 1, .rate_limit = "\"resolvers\";r=10;t=239"}; /* some other limit was met */
    assert_toy_model("owner/toy", 1);
    assert_int_equal(paused_ms, 500);
}

static void a_stalled_download_and_a_silent_hub_time_out(void **state) {
    (void)state;
    publish("owner/toy", 1);
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
    mock.stalls = 1;
    assert_toy_model("owner/toy", 1);
    assert_contains(notices_collected(), "trying again");
    setenv("HF_HUB_ETAG_TIMEOUT", "0.1", 1);
    mock.silent = true;
    assert_toy_model("owner/toy", 1);
    assert_contains(notices_collected(), "using the cached copy");
}

static void the_cache_serves_offline_and_when_the_hub_is_out_of_reach(void **state) {
    (void)state;
    publish("owner/toy", 1);
    assert_toy_model("owner/toy", 1);
    mock_hub_take_log();
    setenv("HF_HUB_OFFLINE", "True", 1);
    assert_toy_model("owner/toy", 1);
    assert_refused(try_model("owner/other"), "HF_HUB_OFFLINE");
    assert_string_equal(mock_hub_take_log(), "");

    setenv("HF_HUB_OFFLINE", "0", 1);
    setenv("HF_ENDPOINT", mock_closed_address(), 1);
    assert_toy_model("owner/toy", 1);
    assert_contains(notices_collected(), "using the cached copy");
    assert_refused(try_tokenizer("gpt2"), "--tokenizer DIR");
    assert_contains(status_message(), "--tokenizer bytes");
    assert_int_equal(paused_ms, 0);
}

static void all_files_come_from_one_commit_and_a_failed_update_keeps_the_old(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock.moves_after = 2;
    assert_toy_model("owner/toy", 1);
    assert_entries(CACHE "/snapshots", MOCK_COMMIT);
    assert_requested("GET /owner/toy/resolve/" MOCK_COMMIT "/model.");

    publish("owner/toy", 2);
    mock.corruptions = 2;
    assert_toy_model("owner/toy", 1);
    assert_toy_model("owner/toy", 2);
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_toy_model("owner/toy", 2);
}

static void the_gpt2_tokenizer_fetches_no_weights_and_asks_once(void **state) {
    (void)state;
    publish("openai-community/gpt2", 1);
    assert_ok(try_tokenizer("gpt2"));
    assert_entries("home/hub/models--openai-community--gpt2/snapshots/" MOCK_COMMIT,
                   "config.json tokenizer.json tokenizer_config.json");
    mock_hub_take_log();
    assert_ok(try_tokenizer("gpt2"));
    assert_shell(0, "mv home/hub/models--openai-community--gpt2 home/hub/models--gpt2");
    assert_ok(try_tokenizer("gpt2"));
    assert_string_equal(mock_hub_take_log(), "");
    assert_toy_model("gpt2", 1);
}

static void another_kind_of_model_is_refused_before_its_weights(void **state) {
    (void)state;
    publish("owner/toy", 1);
    write_text("served/owner/toy/config.json", "{\"model_type\": \"llama\"}");
    assert_refused(try_model("owner/toy"), "model_type is \"llama\"");
    assert_null(strstr(mock_hub_take_log(), "safetensors"));
    assert_refused(try_model("owner/nothing"), "owner/nothing is no file or folder here, and the hub gives no config");
    assert_refused(try_model("owner/toy@absent"), "there is no revision absent");
    publish("owner/pickled", 1);
    unlink("served/owner/pickled/model.safetensors");
    assert_refused(try_model("owner/pickled"), "owner/pickled on the hub has no model.safetensors");
    write_text("served/owner/pickled/pytorch_model.bin", "PK");
    assert_refused(try_model("owner/pickled"), "owner/pickled/pytorch_model.bin is a PyTorch pickle");
    assert_shell(0, "mkdir served/owner/lora && echo {} >served/owner/lora/adapter_config.json");
    assert_refused(try_model("owner/lora"), "owner/lora/adapter_config.json is part of a LoRA");
    assert_null(strstr(mock_hub_take_log(), "GET /owner/pickled/resolve/main/pytorch_model.bin"));
}

static void the_older_tokenizer_files_and_the_chat_template_are_fetched(void **state) {
    (void)state;
    publish("owner/toy", 1);
    write_text("served/owner/toy/added_tokens.json", "{\"<PAD>\": 257}");
    write_text("served/owner/toy/special_tokens_map.json", "{\"pad_token\": \"<PAD>\"}");
    write_text("served/owner/toy/chat_template.jinja", "a template");
    AUTO(tokenizer_close) Tokenizer *tokenizer = NULL;
    assert_ok(source_open_tokenizer("owner/toy", &tokenizer));
    assert_int_equal(tokenizer_id_of_role(tokenizer, "pad_token"), 257);
    assert_entries(CACHE "/snapshots/" MOCK_COMMIT, "added_tokens.json chat_template.jinja config.json "
                                                    "special_tokens_map.json tokenizer.json tokenizer_config.json");
}

static void a_mistyped_path_is_never_sent(void **state) {
    (void)state;
    assert_shell(0, "mkdir runs && ln -s nowhere dangling");
    const char *paths[] = {"/no/such", "./toy",         "../toy",  "runs/toy", "~/toy",           "a/b/c",      "toy/",
                           "my model", "gpt2_124M.bin", "ckpt.pt", "dangling", "owner/toy@../..", "owner--toy", ""};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        assert_refused(try_model(paths[i]), "No such file or directory");
        assert_refused(try_tokenizer(paths[i]), "No such file or directory");
    }
    assert_string_equal(mock_hub_take_log(), "");
}

static void the_environment_picks_the_cache_the_proxy_and_the_certificates(void **state) {
    (void)state;
    publish("owner/toy", 1);
    mock.mirror = true;
    setenv("HOME", "my home", 1);
    setenv("PLACE", "a place", 1);
    setenv("HF_HUB_CACHE", "~/$PLACE/cache", 1);
    setenv("HF_ENDPOINT", mock_closed_address(), 1);
    setenv("http_proxy", mock_hub_address(), 1);
    assert_toy_model("owner/toy", 1);
    assert_true(path_exists("my home/a place/cache/models--owner--toy/refs/main"));

    unsetenv("http_proxy");
    setenv("HF_ENDPOINT", path_format("https%s", mock_hub_address() + strlen("http")).text, 1);
    setenv("CURL_CA_BUNDLE", "no-such-bundle.pem", 1);
    assert_refused(try_model("owner/other"), "no-such-bundle.pem");
}

static void drop_notice(void *context, const char *line) { (void)context, (void)line; }

static void *open_as_a_rank(void *status) {
    *(Status *)status = try_model("owner/toy");
    return NULL;
}

static void ranks_that_start_together_download_once(void **state) {
    (void)state;
    publish("owner/toy", 1);
    notice_listen(drop_notice, NULL);
    enum { RANKS = 4 };
    pthread_t ranks[RANKS]; /* file locks hold between threads as between processes */
    Status statuses[RANKS];
    for (int rank = 0; rank < RANKS; rank++) pthread_create(&ranks[rank], NULL, open_as_a_rank, &statuses[rank]);
    for (int rank = 0; rank < RANKS; rank++) pthread_join(ranks[rank], NULL);
    for (int rank = 0; rank < RANKS; rank++) assert_int_equal(statuses[rank], OK);
    const char *download = strstr(mock_hub_take_log(), "storage GET");
    assert_non_null(download);
    assert_null(strstr(download + 1, "storage GET"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        hub_test(a_model_lands_in_the_standard_cache_once),
        hub_test(huggingface_hub_reads_our_cache),
        hub_test(mirrors_renames_and_revisions_work),
        hub_test(a_redirect_to_storage_may_carry_a_plain_etag),
        hub_test(shards_are_fetched_and_absent_files_remembered),
        hub_test(the_token_goes_to_the_hub_alone),
        hub_test(a_download_resumes_for_as_long_as_it_gains_ground),
        hub_test(a_server_without_ranges_starts_again_and_a_later_call_continues),
        hub_test(a_leftover_download_may_be_whole_wrong_or_too_long),
        hub_test(a_wrong_download_never_enters_the_cache),
        hub_test(a_busy_hub_is_given_time),
        hub_test(the_rate_limit_is_waited_out),
        hub_test(a_stalled_download_and_a_silent_hub_time_out),
        hub_test(the_cache_serves_offline_and_when_the_hub_is_out_of_reach),
        hub_test(all_files_come_from_one_commit_and_a_failed_update_keeps_the_old),
        hub_test(the_gpt2_tokenizer_fetches_no_weights_and_asks_once),
        hub_test(another_kind_of_model_is_refused_before_its_weights),
        hub_test(the_older_tokenizer_files_and_the_chat_template_are_fetched),
        hub_test(a_mistyped_path_is_never_sent),
        hub_test(the_environment_picks_the_cache_the_proxy_and_the_certificates),
        hub_test(ranks_that_start_together_download_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
