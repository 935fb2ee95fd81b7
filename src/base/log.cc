#include "base/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>

namespace rowmill::log {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

struct Console {
  std::mutex mutex;
  Level level = Level::kInfo;
  std::string status;
  std::set<std::string> said;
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
  Emit(fmt::format("{}{}", kEraseLine, line));
}

}  // namespace rowmill::log
