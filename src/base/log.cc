#include "base/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "base/log_capture.h"

namespace rowmill::log {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

struct Console {
  std::mutex mutex;
  Level level = Level::kInfo;
  std::string status;
  std::set<std::string> said;
  int captures = 0;
  bool capture_shows_status = false;
  std::vector<std::pair<Level, std::string>> captured;
};

Console& TheConsole() {
  static Console console;
  return console;
}

// One write for each message, so that processes sharing a terminal do not mix their lines.
// Whatever reads the messages may have gone. The SIGPIPE of that must not end a run or its last
// checkpoint, so it is held back and discarded.
void Emit(const std::string& text) {
  sigset_t broken_pipe;
  sigset_t before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  if (std::fwrite(text.data(), 1, text.size(), stderr) != text.size()) {
    const timespec no_wait{};
    sigtimedwait(&broken_pipe, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

void SetLevel(Level level) {
  const std::lock_guard lock(TheConsole().mutex);
  TheConsole().level = level;
}

bool IsQuiet() {
  const std::lock_guard lock(TheConsole().mutex);
  return TheConsole().level > Level::kInfo;
}

void Write(Level level, std::string_view message) {
  Console& console = TheConsole();
  const std::lock_guard lock(console.mutex);
  if (level < console.level) return;
  if (console.captures != 0) {
    console.captured.emplace_back(level, message);
    return;
  }
  const char* prefix = level == Level::kError     ? "error: "
                       : level == Level::kWarning ? "warning: "
                                                  : "";
  Emit(fmt::format("{}{}{}\n{}", console.status.empty() ? "" : kEraseLine, prefix, message,
                   console.status));
}

void InfoOnce(const std::string& message) {
  std::unique_lock lock(TheConsole().mutex);
  const bool is_new = TheConsole().said.insert(message).second;
  lock.unlock();
  if (is_new) Write(Level::kInfo, message);
}

bool IsTerminal() {
  if (const std::lock_guard lock(TheConsole().mutex); TheConsole().captures != 0)
    return TheConsole().capture_shows_status;
  const char* term = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (term == nullptr || std::string_view(term) != "dumb");
}

int Columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void SetStatusLine(std::string_view line) {
  Console& console = TheConsole();
  const std::lock_guard lock(console.mutex);
  if (console.level > Level::kInfo || (line.empty() && console.status.empty())) return;
  console.status = line;
  if (console.captures == 0) Emit(fmt::format("{}{}", kEraseLine, line));
}

Capture::Capture(bool shows_status) {
  const std::lock_guard lock(TheConsole().mutex);
  ++TheConsole().captures;
  TheConsole().capture_shows_status = shows_status;
}

Capture::~Capture() {
  std::unique_lock lock(TheConsole().mutex);
  if (--TheConsole().captures != 0) return;
  lock.unlock();
  for (const auto& [level, message] : Take().messages) Write(level, message);
}

Capture::Taken Capture::Take() {
  const std::lock_guard lock(TheConsole().mutex);
  return {std::exchange(TheConsole().captured, {}), TheConsole().status};
}

}  // namespace rowmill::log
