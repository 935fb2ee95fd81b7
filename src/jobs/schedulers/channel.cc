#include "jobs/schedulers/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <array>
#include <cerrno>
#include <vector>

namespace rowmill::jobs {

Channel::Channel(Descriptor input, Descriptor output)
    : input_(std::move(input)), output_(std::move(output)) {
  for (const int end : {input_.get(), output_.get()})
    fcntl(end, F_SETFL, fcntl(end, F_GETFL) | O_NONBLOCK);
}

void Channel::Send(const Json& message) {
  unsent_ += Dump(message) + '\n';
  Flush();
}

void Channel::Flush() {
  if (unsent_.empty()) return;
  const ssize_t size = write(output_.get(), unsent_.data(), unsent_.size());
  if (size >= 0) unsent_.erase(0, static_cast<size_t>(size));
  if (size < 0 && errno != EAGAIN && errno != EINTR) unsent_.clear();
}

std::optional<Json> Channel::Receive() {
  Flush();
  while (true) {
    if (const size_t end = received_.find('\n'); end != std::string::npos) {
      Json message = Json::parse(received_.substr(0, end), nullptr, false);
      received_.erase(0, end + 1);
      if (message.is_object()) return message;
      continue;
    }
    std::array<char, 1 << 16> buffer;
    const ssize_t size = read(input_.get(), buffer.data(), buffer.size());
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) input_ = Descriptor();
    if (size <= 0) return std::nullopt;
    received_.append(buffer.data(), static_cast<size_t>(size));
  }
}

void Channel::Wait(std::span<Channel* const> channels, double seconds) {
  std::vector<pollfd> ends;
  for (const Channel* channel : channels) {
    if (channel->input_) ends.push_back({channel->input_.get(), POLLIN});
    if (!channel->unsent_.empty()) ends.push_back({channel->output_.get(), POLLOUT});
  }
  poll(ends.data(), ends.size(), static_cast<int>(seconds * 1000));
}

}  // namespace rowmill::jobs
