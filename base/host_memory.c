#include "base/host_memory.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"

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

/* Scans the first line of a kernel file that matches `pattern`, which has one conversion. */
static bool scan_kernel_file(const char *path, const char *pattern, void *value) {
    AUTO(file_close_at) FILE *file = fopen(path, "re");
    char line[PATH_MAX];
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, pattern, value) == 1) return true;
    return false;
}

/* Where one version of cgroups keeps a memory limit. `membership` and `used` are scanf patterns. */
typedef struct {
    const char *membership, *root, *limit, *used;
} ControlGroups;

/* Returns the least memory left in this process's cgroup or any ancestor. The page cache does not count as used. */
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

/* Returns how much of a ulimit is left. The pattern `used` finds the current use in /proc/self/status. */
static int64_t room_under_limit(int resource, const char *used) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) || limit.rlim_cur > INT64_MAX) return INT64_MAX;
    int64_t kibibytes = 0;
    scan_kernel_file("/proc/self/status", used, &kibibytes);
    return (int64_t)limit.rlim_cur - kibibytes * 1024;
}

size_t memory_available(void) {
    static const ControlGroups versions[] = {
        {.membership = "0::%s", .root = "/sys/fs/cgroup", .limit = "memory.max", .used = "anon %" SCNd64},
        {.membership = "0::%s", .root = "/sys/fs/cgroup", .limit = "memory.high", .used = "anon %" SCNd64},
        {.membership = "%*d:memory:%s",
         .root = "/sys/fs/cgroup/memory",
         .limit = "memory.limit_in_bytes",
         .used = "total_rss %" SCNd64}};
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
