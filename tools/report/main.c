// pm-report: runs or a store in, one HTML page out.
#include "common/options.h"
#include "tools/report/report.h"

static pm_report_options given = {.output = "report.html"};

static const pm_option options[] = {
    {"output", PM_OPTION_PATH, &given.output, "FILE", "The page to write; report.html by default.",
     .letter = 'o'},
    {"by", PM_OPTION_CHOICE, &given.unit, NULL, "What the charts of runs go by (default: step).",
     .choices = pm_report_units},
    {"force", PM_OPTION_FLAG, &given.force,
     .help = "Replace the output even if it is no report of these inputs."},
    {0},
};

static const pm_command command = {
    .name = "pm-report",
    .summary = "Draw training runs, or a store, as one self-contained HTML page.",
    .operands = "RUN...|STORE",
    .min_operands = 1,
    .max_operands = -1,
    .details = "A RUN is a folder that pm-train wrote or is still writing; several are overlaid. "
               "A STORE is a corpus store or a pack store.",
    .example = "pm-report -o report.html run/",
    .options = options,
};

int main(int argc, char **argv) {
    pm_operands inputs;
    pm_error err;
    int status = PM_EXIT_DONE;
    if (!pm_parse_options(&command, argc, argv, &inputs, &status)) return status;
    given.inputs = inputs.items;
    given.input_count = (size_t)inputs.count;
    return pm_write_report(&given, &err) ? PM_EXIT_DONE : pm_print_error(command.name, &err);
}
