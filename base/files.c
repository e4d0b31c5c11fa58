#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <libgen.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

Path path_format(const char *format, ...) {
    Path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

Path path_join(const char *folder, const char *name) {
    size_t length = strlen(folder);
    return path_format("%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/", name);
}

bool path_exists(const char *path) { return access(path, F_OK) == 0; }

bool path_is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

mode_t path_entry_kind(const char *path) {
    struct stat about;
    return lstat(path, &about) ? 0 : about.st_mode & S_IFMT;
}

bool path_is_same(const char *path, const char *other) {
    struct stat first, second;
    return !stat(path, &first) && !stat(other, &second) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool name_matches(const char *path, const char *pattern, int flags) {
    const char *slash = strrchr(path, '/');
    return !fnmatch(pattern, slash ? slash + 1 : path, FNM_EXTMATCH | flags);
}

bool path_name_matches(const char *path, const char *pattern) { return name_matches(path, pattern, 0); }

bool path_name_matches_any_case(const char *path, const char *pattern) {
    return name_matches(path, pattern, FNM_CASEFOLD);
}

Path path_parent(const char *path) {
    Path copy = path_format("%s", path);
    return path_format("%s", dirname(copy.text));
}

Status path_rename(const char *from, const char *to) {
    return rename(from, to) ? fail_errno("cannot rename %s to %s", from, to) : OK;
}

Status path_set_aside(const char *path) {
    Path aside = path_format("%s.replaced", path);
    for (int number = 2; path_entry_kind(aside.text); number++) aside = path_format("%s.replaced-%d", path, number);
    TRY(path_rename(path, aside.text));
    notice("%s was in the way, and is kept as %s", path, aside.text);
    return OK;
}

void descriptor_close_at(const int *descriptor) {
    if (*descriptor >= 0) close(*descriptor);
}

Status file_open_regular(const char *path, int *descriptor, struct stat *about) {
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*descriptor < 0 || fstat(*descriptor, about)) return fail_errno("cannot read %s", path);
    return S_ISREG(about->st_mode) ? OK : fail("%s is not a regular file", path);
}

Status file_map(const char *path, Mapping *mapping) {
    AUTO(descriptor_close_at) int descriptor = -1;
    struct stat about;
    TRY(file_open_regular(path, &descriptor, &about));
    const void *bytes = about.st_size ? mmap(NULL, about.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (bytes == MAP_FAILED) return fail_errno("cannot map %s", path);
    *mapping = (Mapping){bytes, about.st_size};
    return OK;
}

void file_unmap(Mapping *mapping) {
    if (mapping->size) munmap((void *)mapping->bytes, mapping->size);
    *mapping = (Mapping){0};
}

void file_close_at(FILE **file) {
    if (*file) fclose(*file);
    *file = NULL;
}

Status file_create(const char *path, FILE **file) {
    *file = fopen(path, "we");
    return *file ? OK : fail_errno("cannot create %s", path);
}

Status file_finish(const char *path, FILE **file) {
    bool failed = fflush(*file) || ferror(*file) || fsync(fileno(*file));
    Status status = failed ? fail_errno("cannot write %s", path) : OK;
    if (fclose(*file) && !failed) status = fail_errno("cannot write %s", path);
    *file = NULL;
    return status;
}

Status file_write(const char *path, const void *bytes, size_t size) {
    FILE *file;
    TRY(file_create(path, &file));
    fwrite(bytes, 1, size, file);
    return file_finish(path, &file);
}

Status file_read_json_with(const char *path, size_t flags, json_t **json) {
    AUTO(file_unmap) Mapping file = {0};
    TRY(file_map(path, &file));
    size_t mark = text_mark_bytes((const char *)file.bytes, file.size);
    json_error_t error;
    *json = json_loadb((const char *)file.bytes + mark, file.size - mark, flags, &error);
    return *json ? OK : fail("%s, line %d: not valid JSON: %s", path, error.line, error.text);
}

Status file_write_json_with(const char *path, size_t flags, const json_t *json) {
    AUTO_FREE char *text = json_dumps(json, JSON_INDENT(2) | flags);
    AUTO_FREE char *lines = memory_format("%s\n", text);
    return file_write(path, lines, strlen(lines));
}

Status folder_create(const char *path) {
    Path parent = path_format("%s", path);
    for (char *slash = strchr(parent.text, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(parent.text, 0777); /* a failure that matters shows below */
        *slash = '/';
    }
    if (mkdir(path, 0777) && !(errno == EEXIST && path_is_folder(path)))
        return fail_errno("cannot create the folder %s", path);
    return OK;
}

Status folder_sync(const char *path) {
    AUTO(descriptor_close_at) int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return descriptor < 0 || fsync(descriptor) ? fail_errno("cannot sync %s", path) : OK;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about;
    (void)kind;
    (void)walk;
    return remove(path);
}

Status folder_remove(const char *path) {
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) ? fail_errno("cannot remove %s", path) : OK;
}

Status folder_list(const char *path, char ***names) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, NULL);
    if (count < 0) return fail_errno("cannot list %s", path);
    size_t first = arrlenu(*names);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0) arrput(*names, memory_format("%s", name));
        free(entries[i]);
    }
    free(entries);
    if (*names) text_sort(*names + first, arrlenu(*names) - first);
    return OK;
}
