// Lets a host program show the log's messages in its own way.
#pragma once

#include <string>
#include <vector>

#include "base/log.h"

namespace rowmill::log {

// While any lives, messages wait to be taken instead of going to standard error.
class Capture {
 public:
  struct Taken {
    std::vector<std::pair<Level, std::string>> messages;
    std::string status;  // The line to show below them.
  };

  // `shows_status` says whether the host can replace a line, as a terminal can.
  explicit Capture(bool shows_status);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  // The last one writes any messages that are left.
  ~Capture();

  static Taken Take();
};

}  // namespace rowmill::log
