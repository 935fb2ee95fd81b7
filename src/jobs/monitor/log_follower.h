// Follows a job's logs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "jobs/job_folder.h"

namespace rowmill::jobs {

struct LogLine {
  const std::string& task;  // Empty for the job's own events.
  Stream stream;
  std::string_view text;  // Without its line end.
};

// Reads the logs of a job's tasks as they grow, in whole lines.
class LogFollower {
 public:
  // An empty name stands for the job's events. Starts at each file's last `tail` lines, if given.
  LogFollower(const JobFolder& folder, const std::vector<std::string>& tasks,
              std::optional<int64_t> tail = std::nullopt);

  // Gives a bounded share of what is new in each file, so that none holds up the rest. Returns
  // whether there may be more.
  bool Read(FunctionRef<void(const LogLine&)> take);
  // Gives all that is left, unfinished lines too.
  void Finish(FunctionRef<void(const LogLine&)> take);

 private:
  struct File {
    std::string task;
    Stream stream;
    std::string path;
    uint64_t offset = 0;
    std::string unfinished;

    LogLine Line(std::string_view text) const;
  };

  static bool ReadPiece(File& file, FunctionRef<void(const LogLine&)> take);

  std::vector<File> files_;
};

}  // namespace rowmill::jobs
