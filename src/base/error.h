// The errors that rowmill throws, and checks of its own invariants.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace rowmill {

// The one way to report a failure. The message names the thing, the value found and the way out.
// A plain Error is the machine's fault or the run's: a full disk, a diverged loss.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The caller's options or files are wrong, so trying again will not help.
class InputError : public Error {
 public:
  using Error::Error;
};

// The user asked the process to stop.
class Interrupted : public Error {
 public:
  using Error::Error;
};

// The process ends because of its cluster and not of its work, so its scheduler may start it again
// free of charge. Its exit status is that of a process which SIGTERM has ended.
class Displaced : public Error {
 public:
  static constexpr int kExitStatus = 143;
  using Error::Error;
};

// The text for an errno value.
std::string SystemMessage(int error_number);

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace rowmill

// For our own bugs, never for bad input. Stays on in optimised builds.
#define ROWMILL_CHECK(condition) \
  ((condition) ? void(0) : ::rowmill::CheckFailed(#condition, __FILE__, __LINE__))
