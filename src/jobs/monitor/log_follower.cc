#include "jobs/monitor/log_follower.h"

#include <cstdio>
#include <string>
#include <utility>

#include "base/os/plain_files.h"
#include "base/os/process.h"

namespace rowmill::jobs {
namespace {

constexpr size_t kPieceBytes = 256 << 10;
constexpr size_t kMaxTailBytes = 64 << 20;

// A progress bar redraws itself after each carriage return. Only its last state is kept.
std::string_view LastDrawn(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  return line.substr(line.rfind('\r') + 1);
}

struct LogReader {
  const LogFile& log;
  uint64_t offset = 0;
  std::string unfinished;

  // A bounded share of what is new, so that no file holds up the rest. Returns whether there may be
  // more.
  bool ReadPiece(PrintLine print) {
    const std::string piece = ReadFrom(log.path, offset, kPieceBytes);
    offset += piece.size();
    std::string_view rest = unfinished.append(piece);
    for (size_t end = rest.find('\n'); end != rest.npos; end = rest.find('\n')) {
      print(log, LastDrawn(rest.substr(0, end)));
      rest.remove_prefix(end + 1);
    }
    if (rest.size() > kPieceBytes) print(log, LastDrawn(std::exchange(rest, {})));
    unfinished.erase(0, unfinished.size() - rest.size());
    return piece.size() == kPieceBytes;
  }

  void ReadRest(PrintLine print) {
    // A task that is still running could write faster than this reads.
    for (const uint64_t size = SizeOf(log.path); offset < size && ReadPiece(print);) continue;
    if (!unfinished.empty()) print(log, LastDrawn(unfinished));
  }
};

}  // namespace

void FollowLogs(const std::vector<LogFile>& logs, std::optional<int64_t> tail,
                FunctionRef<bool()> go_on, PrintLine print) {
  std::vector<LogReader> readers;
  for (const LogFile& log : logs) {
    const uint64_t offset = tail ? StartOfLastLines(log.path, *tail, kMaxTailBytes) : 0;
    readers.push_back({.log = log, .offset = offset});
  }
  while (go_on()) {
    bool more = false;
    for (LogReader& reader : readers) more |= reader.ReadPiece(print);
    std::fflush(stdout);
    if (!more) Sleep(0.05);
  }
  for (LogReader& reader : readers) reader.ReadRest(print);
  std::fflush(stdout);
}

}  // namespace rowmill::jobs
