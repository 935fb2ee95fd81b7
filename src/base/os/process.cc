#include "base/os/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/os/clock.h"
#include "base/os/plain_files.h"
#include "base/text.h"

namespace rowmill {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> EnvironmentWith(const Variables& variables,
                                         const std::vector<std::string>& withheld) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::ranges::any_of(withheld, [&](const auto& start) { return text.starts_with(start); }))
      continue;
    if (!variables.contains({*entry, strcspn(*entry, "=")})) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

// Runs between fork and exec, so it may not allocate.
bool SetUpChild(const ProcessOptions& program, pid_t parent) {
  if (program.dies_with_parent && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
    return false;
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_DFL);
  int target = 0;
  for (const int source : {program.input, program.output, program.errors}) {
    const int opened = source < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC) : source;
    if (source != target && dup2(opened, target) < 0) return false;
    ++target;
  }
  return (program.shares_terminal || setsid() >= 0) &&
         (program.folder.empty() || chdir(program.folder.c_str()) == 0);
}

// A file that lives in memory. Unlike a pipe it never fills, so nothing need read it meanwhile.
Descriptor MemoryFile(const std::string& contents = "") {
  Descriptor file(memfd_create("rowmill", MFD_CLOEXEC));
  if (!file) throw Error("cannot make a temporary file: {}", SystemMessage(errno));
  file.Write(contents, "a temporary file");
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw Error("cannot make a pipe: {}", SystemMessage(errno));
  reader = Descriptor(ends[0]);
  writer = Descriptor(ends[1]);
}

Process::Process(const ProcessOptions& program) {
  std::vector<std::string> arguments = program.arguments;
  std::vector<std::string> environment = EnvironmentWith(program.variables, program.withheld);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment);
  Pipe failure;  // Closed by a successful exec.

  const pid_t parent = getpid();
  pid_ = fork();
  int error = errno;
  if (pid_ == 0) {
    if (SetUpChild(program, parent)) execvpe(argv[0], argv.data(), envp.data());
    error = errno;
    _exit(write(failure.writer.get(), &error, sizeof error) > 0 ? 127 : 126);
  }
  failure.writer = Descriptor();
  if (pid_ > 0) {
    if (read(failure.reader.get(), &error, sizeof error) <= 0) return;
    waitpid(pid_, nullptr, 0);
  }
  throw Error("cannot run {}{}: {}", arguments[0],
              program.folder.empty() ? "" : " in " + program.folder, SystemMessage(error));
}

Process::~Process() {
  if (is_released_ || Poll()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

const std::optional<ProcessExit>& Process::Poll() {
  int status = 0;
  if (exit_ || waitpid(pid_, &status, WNOHANG | WUNTRACED | WCONTINUED) == 0) return exit_;
  frozen_since_ = WIFSTOPPED(status) ? std::optional(Now()) : std::nullopt;
  if (WIFSTOPPED(status) || WIFCONTINUED(status)) return exit_;
  if (WIFEXITED(status))
    return exit_ = {WEXITSTATUS(status), fmt::format("exited with status {}", WEXITSTATUS(status))};
  const int number = WTERMSIG(status);
  return exit_ = {.status = ProcessExit::kSignalBase + number,
                  .reason = fmt::format("was killed by signal {} ({})", number, strsignal(number)),
                  .was_killed = true};
}

void Process::Signal(int number) {
  if (!Poll()) kill(pid_, number);
}

Capture::Capture(const std::vector<std::string>& arguments, const std::string& input,
                 const std::vector<std::string>& withheld)
    : name_(arguments[0]),
      output_(MemoryFile()),
      errors_(MemoryFile()),
      process_({.arguments = arguments,
                .withheld = withheld,
                .input = MemoryFile(input).get(),
                .output = output_.get(),
                .errors = errors_.get()}) {}

std::string Capture::Output(double seconds) {
  for (const double deadline = Now() + seconds; !is_finished(); Sleep(0.005)) {
    if (Now() > deadline) throw Error("{} did not finish in {:.0f} s", name_, seconds);
  }
  if (const ProcessExit exit = process_.Poll().value(); exit.status != 0)
    throw Error("{} {}: {}", name_, exit.reason, Trim(ReadFrom(errors_, 0)));
  return ReadFrom(output_, 0);
}

std::vector<std::string> WithArguments(std::vector<std::string> command,
                                       const std::vector<std::string>& arguments) {
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

std::string ShellQuoted(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || (c != '\0' && std::strchr("+,-./:=@_", c) != nullptr);
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + '\'';
}

std::string ShellCommand(const std::vector<std::string>& words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), ShellQuoted);
  return Join(quoted, " ");
}

std::string ProcessVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

void Sleep(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

}  // namespace rowmill
