#include "base/files.h"
#include "cli/commands.h"
#include "report/report.h"

Status command_plot(Options *options) {
    TRY(report_write(options->arguments[0]));
    puts(path_join(options->arguments[0], REPORT_FILE).text);
    return OK;
}
