#include "jobs/monitor/log_follower.h"

#include "base/os/plain_files.h"

namespace rowmill {
namespace {

constexpr size_t kPieceBytes = 256 << 10;
constexpr size_t kMaxTailBytes = 64 << 20;

// A progress bar redraws itself after each carriage return. Only its last state is kept.
std::string_view AsLastDrawn(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  return line.substr(line.rfind('\r') + 1);
}

}  // namespace

LogFollower::LogFollower(const JobFolder& folder, const std::vector<std::string>& tasks,
                         std::optional<int64_t> tail) {
  for (const std::string& task : tasks) {
    if (!task.empty())
      files_.push_back({task, Stream::kOutput, folder.LogPath(task, Stream::kOutput)});
    files_.push_back({task, Stream::kErrors,
                      task.empty() ? folder.EventsPath() : folder.LogPath(task, Stream::kErrors)});
  }
  for (File& file : files_)
    file.offset = tail ? StartOfLastLines(file.path, static_cast<size_t>(*tail), kMaxTailBytes) : 0;
}

bool LogFollower::ReadPiece(File& file, FunctionRef<void(const LogLine&)> take) {
  const std::string piece = ReadFrom(file.path, file.offset, kPieceBytes);
  file.offset += piece.size();
  std::string_view rest = file.unfinished.append(piece);
  for (size_t end = rest.find('\n'); end != rest.npos; end = rest.find('\n')) {
    take({file.task, file.stream, AsLastDrawn(rest.substr(0, end))});
    rest.remove_prefix(end + 1);
  }
  if (rest.size() > kPieceBytes)
    take({file.task, file.stream, AsLastDrawn(std::exchange(rest, {}))});
  file.unfinished.erase(0, file.unfinished.size() - rest.size());
  return piece.size() == kPieceBytes;
}

bool LogFollower::Read(FunctionRef<void(const LogLine&)> take) {
  bool more = false;
  for (File& file : files_) more |= ReadPiece(file, take);
  return more;
}

void LogFollower::Finish(FunctionRef<void(const LogLine&)> take) {
  for (File& file : files_) {
    // A task that is still running could write faster than this reads.
    for (const uint64_t size = SizeOf(file.path); file.offset < size && ReadPiece(file, take);)
      continue;
    if (!file.unfinished.empty()) take({file.task, file.stream, AsLastDrawn(file.unfinished)});
    file.unfinished.clear();
  }
}

}  // namespace rowmill
