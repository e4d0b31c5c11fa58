#include "base/memory.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/files.h"
#include "base/text.h"

static void *or_exit(void *memory) {
    if (memory) return memory;
    fputs("ingot: out of memory\n", stderr);
    _Exit(FAILED);
}

void memory_free_at(void *pointer_address) { free(*(void **)pointer_address); }

void memory_free_array_at(void *array_address) { arrfree(*(char **)array_address); }

void memory_free_strings_at(char ***strings) {
    EACH (string, *strings) free(*string);
    arrfree(*strings);
}

void memory_append(char **array, const void *bytes, size_t size) {
    if (size) memcpy(arraddnptr(*array, size), bytes, size);
}

void *memory_zeroed(size_t count, size_t size) { return or_exit(calloc(count ? count : 1, size)); }

void *memory_resized(void *memory, size_t size) { return or_exit(realloc(memory, size ? size : 1)); }

char *memory_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_exit(length < 0 ? NULL : text);
}

Status memory_map(size_t bytes, void **memory) {
    void *start = mmap(NULL, larger(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return fail_errno("cannot allocate %s", text_bytes(bytes).text);
    madvise(start, bytes, MADV_HUGEPAGE);
    *memory = start;
    return OK;
}

void memory_unmap(void *memory, size_t bytes) {
    if (memory) munmap(memory, larger(bytes, 1));
}

static void *allocate_for_json(size_t size) { return memory_resized(NULL, size); }

/* Given NULL, Jansson would leave a key out of a checkpoint without a word. */
__attribute__((constructor)) static void guard_json(void) { json_set_alloc_funcs(allocate_for_json, free); }

/* Scans the first line of a kernel file that matches `pattern`, which has one conversion. */
static bool scan_kernel_file(const char *path, const char *pattern, void *value) {
    AUTO(file_close_at) FILE *file = fopen(path, "re");
    char line[PATH_MAX];
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, pattern, value) == 1) return true;
    return false;
}

/* How a version of control groups names things. */
typedef struct {
    const char *membership, *root, *limit, *used;
} ControlGroups;

/* What the tightest of this process's group and its ancestors has left, apart from the page cache. */
static int64_t room_in_control_group(const ControlGroups *names) {
    int64_t room = INT64_MAX;
    char group[PATH_MAX] = "";
    scan_kernel_file("/proc/self/cgroup", names->membership, group);
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        Path folder = path_format("%s%s", names->root, group);
        int64_t limit, used = 0;
        if (!scan_kernel_file(path_join(folder.text, names->limit).text, "%" SCNd64, &limit)) continue;
        scan_kernel_file(path_join(folder.text, "memory.stat").text, names->used, &used);
        room = smaller(room, limit - used);
    }
    return room;
}

/* What ulimit leaves of a resource, whose use is the line of /proc/self/status that `used` scans. */
static int64_t room_under_limit(int resource, const char *used) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) || limit.rlim_cur > INT64_MAX) return INT64_MAX;
    int64_t kibibytes = 0;
    scan_kernel_file("/proc/self/status", used, &kibibytes);
    return (int64_t)limit.rlim_cur - kibibytes * 1024;
}

size_t memory_available(void) {
    static const ControlGroups versions[] = {
        {"0::%s", "/sys/fs/cgroup", "memory.max", "anon %" SCNd64},
        {"0::%s", "/sys/fs/cgroup", "memory.high", "anon %" SCNd64},
        {"%*d:memory:%s", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss %" SCNd64}};
    int64_t kibibytes = INT64_MAX / 1024;
    scan_kernel_file("/proc/meminfo", "MemAvailable: %" SCNd64, &kibibytes);
    int64_t room = kibibytes * 1024;
    for (int i = 0; i < COUNT_OF(versions); i++) room = smaller(room, room_in_control_group(&versions[i]));
    room = smaller(room, room_under_limit(RLIMIT_AS, "VmSize: %" SCNd64));
    room = smaller(room, room_under_limit(RLIMIT_DATA, "VmData: %" SCNd64));
    return larger(room, 0);
}

size_t memory_resident(void) {
    size_t kibibytes = 0;
    scan_kernel_file("/proc/self/status", "VmRSS: %zu", &kibibytes);
    return kibibytes * 1024;
}
