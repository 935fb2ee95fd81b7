// Follows a job's logs.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "jobs/job_folder.h"

namespace rowmill::jobs {

// The line has no line end.
using PrintLine = FunctionRef<void(const LogFile& log, std::string_view line)>;

// Prints the logs in whole lines as they grow, for as long as `go_on` returns true, and then all
// that is left, unfinished lines too. It starts at each file's last `tail` lines, if given, and
// flushes standard output after each look at the files.
void FollowLogs(const std::vector<LogFile>& logs, std::optional<int64_t> tail,
                FunctionRef<bool()> go_on, PrintLine print);

}  // namespace rowmill::jobs
