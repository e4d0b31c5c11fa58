#include "cli/manual.h"

#include <curl/curl.h>
#include <xxhash.h>
#include <zlib.h>
#include <zstd.h>

#include "base/memory.h"
#include "cli/commands.h"
#include "model/cpu/backend.h"

#define VERSION "0.1.0"
#define PURPOSE "train GPT-2, sample from it and resume exactly"

void manual_overview(FILE *to) {
    fputs("Usage: ingot COMMAND [OPTION...]\nA trainer in C: " PURPOSE ".\n\n", to);
    for (CommandId id = 0; id < COMMAND_COUNT; id++)
        fprintf(to, "  %-10s%s\n", COMMANDS[id].name, COMMANDS[id].summary);
    fputs("\ningot COMMAND --help lists its options. Also: --version, --man-page, --bash-completion.\n", to);
}

void manual_version(FILE *to) {
    unsigned xxhash = XXH_versionNumber();
    fprintf(to, "ingot " VERSION "\n%s\nGPU: %s\n", cpu_versions(), device_cuda_versions());
    fprintf(to, "Jansson %s, xxHash %u.%u.%u, zlib %s, zstd %s, libcurl %s\n", jansson_version_str(), xxhash / 10000,
            xxhash / 100 % 100, xxhash % 100, zlibVersion(), ZSTD_versionString(),
            curl_version_info(CURLVERSION_NOW)->version);
}

/* Ends a line of roff, in which a hyphen that people may type needs a backslash. */
static void roff_line(FILE *to, const char *text) {
    for (; *text; text++) {
        if (*text == '-') fputc('\\', to);
        if (*text == '\n')
            fputs(" | ", to); /* between a command's usages */
        else
            fputc(*text, to);
    }
    fputc('\n', to);
}

static void man_option(FILE *to, const Option *option) {
    AUTO_FREE char *placeholder = option_placeholder(option);
    AUTO_FREE char *title = memory_format("\\fB--%s\\fR \\fI%s\\fR", option->name, placeholder);
    fputs(".TP\n", to);
    roff_line(to, title);
    roff_line(to, option->help);
    const char *separator = ".br\nIn: ";
    for (CommandId id = 0; id < COMMAND_COUNT; id++) {
        if (!option_serves(option, id)) continue;
        fprintf(to, "%s%s", separator, COMMANDS[id].name);
        separator = ", ";
    }
    fputs(".\n", to);
}

void manual_man_page(FILE *to) {
    fputs(".TH INGOT 1 \"\" \"ingot " VERSION "\"\n.SH NAME\ningot \\- " PURPOSE "\n"
          ".SH SYNOPSIS\n.B ingot\n.I COMMAND\n.RI [ OPTION ...]\n.SH COMMANDS\n",
          to);
    for (CommandId id = 0; id < COMMAND_COUNT; id++) {
        fprintf(to, ".TP\n\\fB%s\\fR ", COMMANDS[id].name);
        roff_line(to, COMMANDS[id].usage);
        roff_line(to, COMMANDS[id].summary);
    }
    fputs(".SH OPTIONS\nDefaults are in brackets.\n", to);
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
        if (option->name)
            man_option(to, option);
        else
            fprintf(to, ".SS %s\n", option->help);
    fputs(".SH EXIT STATUS\n0 done, 1 failed, 2 wrong usage, 128+N stopped by signal N after saving.\n", to);
}

void manual_completion(FILE *to) {
    /* Bash splits --option=value into three words. */
    fputs("_ingot() {\n    local words= current=${COMP_WORDS[COMP_CWORD]#=} previous=${COMP_WORDS[COMP_CWORD-1]}\n"
          "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD-2]}\n"
          "    case $COMP_CWORD:${COMP_WORDS[1]}:$previous:$current in\n    1:*) words='--help --version",
          to);
    for (CommandId id = 0; id < COMMAND_COUNT; id++) fprintf(to, " %s", COMMANDS[id].name);
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++) {
        if (option->words) fprintf(to, "' ;;\n    *:--%s:*) words='", option->name);
        for (const char *const *word = option->words; word && *word; word++) fprintf(to, " %s", *word);
    }
    for (CommandId id = 0; id < COMMAND_COUNT; id++) {
        fprintf(to, "' ;;\n    *:%s:*:-*) words='--help", COMMANDS[id].name);
        for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
            if (option_serves(option, id)) fprintf(to, " --%s", option->name);
    }
    fputs("' ;;\n    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n}\n"
          "complete -o default -F _ingot ingot\n",
          to);
}
