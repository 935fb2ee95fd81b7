// A job as its user sees it in a terminal.
#pragma once

#include <optional>

#include "cli/command_line.h"
#include "jobs/monitor/job_view.h"
#include "jobs/monitor/log_follower.h"
#include "jobs/spec/launch_options.h"

namespace rowmill {

// Submits a job to which `options` have been applied, shows its logs and serves its page until it
// is over. Returns nothing after a dry run or with --detach, when it has printed the result.
std::optional<JobStatus> Launch(const CommandLine& line, const JobSpec& job,
                                const JobFolder& folder, const LaunchOptions& options);

// On the stream that it came from, unless standard output is kept for a result.
void PrintLogLine(const LogLine& line, bool with_prefix, bool may_use_output);

}  // namespace rowmill
