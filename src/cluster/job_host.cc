#include "cluster/job_host.h"

#include <functional>
#include <utility>

namespace rowmill::cluster {

JobHost::JobHost(std::unique_ptr<Transport> transport, const std::string& listen, int threads,
                 const table::MemoryPolicy& memory)
    : transport_(std::move(transport)),
      pool_(threads),
      tables_(io::SystemFiles(), pool_, memory),
      server_(*transport_, config_, {.clients = &tables_}, stats_) {
  server_.clients().on_job_end = [this](const Outcome& outcome) {
    outcome_ = outcome_.value_or(outcome);
  };
  address_ = transport_->Listen(listen, std::bind_front(&TableServer::Handle, &server_));
  transport_->RunNow([this] { server_.Start(); });
}

Outcome JobHost::AwaitEnd(double seconds, FunctionRef<void()> keep_waiting) {
  const double expected_by = transport_->Now() + seconds;
  Outcome outcome{Outcome::kFailed, fmt::format("did not join within {:g} s", seconds)};
  const auto done = [&] {
    if (outcome_) outcome = *outcome_;
    return outcome_ || (!server_.clients().has_job() && transport_->Now() > expected_by);
  };
  transport_->AwaitInSlices([] {}, done, keep_waiting);
  return outcome;
}

}  // namespace rowmill::cluster
