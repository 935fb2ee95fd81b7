// A job as its user sees it in a terminal.
#pragma once

#include <optional>

#include "cli/command_line.h"
#include "jobs/spec/launch_options.h"

namespace rowmill::cli {

// Submits a job to which `options` have been applied, shows its logs and serves its page until it
// is over. Returns nothing after a dry run or with --detach, when it has printed the result.
std::optional<jobs::JobStatus> Launch(const CommandLine& line, const jobs::JobSpec& job,
                                      const jobs::JobFolder& folder,
                                      const jobs::LaunchOptions& options);

// Prints a line of a log, after the name of its task unless that is empty.
void PrintLogLine(std::string_view task, std::string_view line, jobs::Stream stream);

}  // namespace rowmill::cli
