// Carries messages between the supervisor and a task's agent.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/json_fwd.h"
#include "base/os/descriptor.h"

namespace rowmill::jobs {

// Lines of JSON to and from another process, over two pipes. Nothing blocks but Wait. The process
// must ignore SIGPIPE.
class Channel {
 public:
  Channel(Descriptor input, Descriptor output);

  void Send(const Json& message);
  // Nothing if no whole message has come. Other lines, such as a login script's, are passed over.
  std::optional<Json> Receive();
  // Whether Receive has met the end.
  bool is_closed() const { return !input_; }

  // Until one of them may have something to receive, or a signal comes.
  static void Wait(std::span<Channel* const> channels, double seconds);

 private:
  void Flush();

  Descriptor input_;
  Descriptor output_;
  std::string received_;
  std::string unsent_;
};

}  // namespace rowmill::jobs
