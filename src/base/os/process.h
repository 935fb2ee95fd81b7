// Child processes.

#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/descriptor.h"

namespace rowmill {

using Variables = std::map<std::string, std::string>;

struct ProcessOptions {
  std::vector<std::string> arguments;  // The first is looked for on the PATH.
  Variables variables;                 // Over this process's own.
  std::vector<std::string> withheld;   // It inherits no variable that starts with one of these.
  std::string folder;
  // Borrowed descriptors for the standard streams. Negative for /dev/null.
  int input = -1;
  int output = -1;
  int errors = -1;
  // Whether it is killed when the thread that started it ends, however that happens.
  bool dies_with_parent = true;
  // Otherwise it gets a session of its own, and so only the signals that are meant for it.
  bool shares_terminal = false;
};

struct ProcessExit {
  static constexpr int kSignalBase = 128;

  int status = 0;      // As a shell gives it: for a signal, kSignalBase plus its number.
  std::string reason;  // "exited with status 3"
  bool was_killed = false;
};

class Process {
 public:
  // Throws an Error if the program cannot be started.
  explicit Process(const ProcessOptions& program);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  // Kills it, unless it has ended or been released.
  ~Process();

  pid_t pid() const { return pid_; }
  // Nothing while it runs.
  const std::optional<ProcessExit>& Poll();
  // As of the last Poll: since when it has been stopped, as by SIGSTOP.
  std::optional<double> frozen_since() const { return frozen_since_; }
  // Does nothing once it has ended.
  void Signal(int number);
  void Release() { is_released_ = true; }

 private:
  pid_t pid_;
  std::optional<ProcessExit> exit_;
  std::optional<double> frozen_since_;
  bool is_released_ = false;
};

struct Pipe {
  Pipe();
  Descriptor reader;
  Descriptor writer;
};

// A program whose output is collected.
class Capture {
 public:
  // `withheld` is as in ProcessOptions.
  explicit Capture(const std::vector<std::string>& arguments, const std::string& input = "",
                   const std::vector<std::string>& withheld = {});

  bool is_finished() { return process_.Poll().has_value(); }
  // Waits for its standard output. Throws an Error with what it said if it fails or takes too long.
  std::string Output(double seconds);

 private:
  std::string name_;
  Descriptor output_;
  Descriptor errors_;
  Process process_;
};

// `command`, followed by `arguments`.
std::vector<std::string> WithArguments(std::vector<std::string> command,
                                       const std::vector<std::string>& arguments);
// As one word of a shell's command line.
std::string ShellQuoted(const std::string& text);
std::string ShellCommand(const std::vector<std::string>& words);
// Of this process's environment. Empty if it is not set.
std::string ProcessVariable(const std::string& name);

void Sleep(double seconds);

}  // namespace rowmill
