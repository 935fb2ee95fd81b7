#include "cluster/job_host.h"

#include <utility>

#include "cluster/caller.h"

namespace rowmill {

JobHost::JobHost(std::unique_ptr<Node> node, const std::string& listen, int threads,
                 const MemoryPolicy& memory)
    : node_(std::move(node)),
      pool_(threads),
      tables_(SystemFiles(), &pool_, memory),
      server_(*node_, config_, {.clients = &tables_}, stats_) {
  server_.clients().on_job_end = [this](const Outcome& outcome) { outcome_ = outcome_.value_or(outcome); };
  address_ = node_->Listen(listen, [this](Message request, const Node::Respond& respond) {
    server_.Handle(std::move(request), respond);
  });
  node_->RunNow([this] { server_.Start(); });
}

Outcome JobHost::AwaitEnd(double seconds, FunctionRef<void()> keep_waiting) {
  const double expected_by = node_->Now() + seconds;
  Outcome outcome{Outcome::kFailed, fmt::format("did not join within {:g} s", seconds)};
  const auto done = [&] {
    if (outcome_) outcome = *outcome_;
    return outcome_ || (!server_.clients().has_job() && node_->Now() > expected_by);
  };
  AwaitInSlices(
      *node_, [] {}, done, keep_waiting);
  return outcome;
}

}  // namespace rowmill
