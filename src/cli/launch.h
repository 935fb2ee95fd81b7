// A job as its user sees it in a terminal.
#pragma once

#include <optional>

#include "cli/command_line.h"
#include "jobs/monitor/job_view.h"
#include "jobs/monitor/log_follower.h"
#include "jobs/spec/launch_options.h"

namespace rowmill::cli {

// Submits a job to which `options` have been applied, shows its logs and serves its page until it
// is over. Returns nothing after a dry run or with --detach, when it has printed the result.
std::optional<jobs::JobStatus> Launch(const CommandLine& line, const jobs::JobSpec& job,
                                      const jobs::JobFolder& folder,
                                      const jobs::LaunchOptions& options);

// On the stream that it came from, unless standard output is kept for a result.
void PrintLogLine(const jobs::LogLine& line, bool with_prefix, bool may_use_output);

}  // namespace rowmill::cli
