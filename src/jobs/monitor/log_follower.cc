#include "jobs/monitor/log_follower.h"

#include "base/os/plain_files.h"

namespace rowmill::jobs {
namespace {

constexpr size_t kPieceBytes = 256 << 10;
constexpr size_t kMaxTailBytes = 64 << 20;

}  // namespace

LogFollower::LogFollower(const JobFolder& folder, const std::vector<std::string>& tasks,
                         std::optional<int64_t> tail) {
  const auto add = [&](const std::string& task, Stream stream, const std::string& path) {
    const uint64_t offset = tail ? StartOfLastLines(path, *tail, kMaxTailBytes) : 0;
    files_.push_back({.task = task, .stream = stream, .path = path, .offset = offset});
  };
  for (const std::string& task : tasks) {
    if (!task.empty()) add(task, Stream::kOutput, folder.LogPath(task, Stream::kOutput));
    add(task, Stream::kErrors,
        task.empty() ? folder.EventsPath() : folder.LogPath(task, Stream::kErrors));
  }
}

// A progress bar redraws itself after each carriage return. Only its last state is kept.
LogLine LogFollower::File::Line(std::string_view text) const {
  while (text.ends_with('\r')) text.remove_suffix(1);
  return {.task = task, .stream = stream, .text = text.substr(text.rfind('\r') + 1)};
}

bool LogFollower::ReadPiece(File& file, FunctionRef<void(const LogLine&)> take) {
  const std::string piece = ReadFrom(file.path, file.offset, kPieceBytes);
  file.offset += piece.size();
  std::string_view rest = file.unfinished.append(piece);
  for (size_t end = rest.find('\n'); end != rest.npos; end = rest.find('\n')) {
    take(file.Line(rest.substr(0, end)));
    rest.remove_prefix(end + 1);
  }
  if (rest.size() > kPieceBytes) take(file.Line(std::exchange(rest, {})));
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
    if (!file.unfinished.empty()) take(file.Line(file.unfinished));
    file.unfinished.clear();
  }
}

}  // namespace rowmill::jobs
