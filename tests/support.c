#include "tests/support.h"

#include <libgen.h>
#include <sys/wait.h>
#include <unistd.h>

static Path repository, build, scratch;
static char *output, *errors;

/* Test programs start in the checkout and lie in BUILD/tests. */
__attribute__((constructor)) static void find_folders(void) {
    if (!getcwd(repository.text, sizeof repository.text) || !realpath("/proc/self/exe", build.text)) abort();
    AUTO_FREE char *search = memory_format("%s:%s", dirname(dirname(build.text)), getenv("PATH"));
    setenv("PATH", search, 1);
    setenv("REPO", repository.text, 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("BUILD_FOLDER", build.text, 1);
}

int scratch_enter(void **state) {
    (void)state;
    scratch = path_format("%s/ingot-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    return !mkdtemp(scratch.text) || chdir(scratch.text);
}

int scratch_leave(void **state) {
    (void)state;
    return chdir(repository.text) || folder_remove(scratch.text);
}

Path repository_path(const char *relative) { return path_join(repository.text, relative); }

static void take_capture(const char *name, char **text) {
    free(*text);
    *text = read_text(path_join(scratch.text, name).text);
}

int shell(const char *format, ...) {
    char command[16384];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    AUTO_FREE char *captured =
        memory_format("(%s\n) </dev/null >'%s/.stdout' 2>'%s/.stderr'", command, scratch.text, scratch.text);
    int status = system(captured);
    take_capture(".stdout", &output);
    take_capture(".stderr", &errors);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

const char *shell_output(void) { return output; }
const char *shell_errors(void) { return errors; }

char *read_text(const char *path) {
    AUTO(file_unmap) Mapping file = {0};
    assert_ok(file_map(path, &file));
    return memcpy(memory_zeroed(file.size + 1, 1), file.bytes, file.size);
}

void write_text(const char *path, const char *text) { assert_ok(file_write(path, text, strlen(text))); }
