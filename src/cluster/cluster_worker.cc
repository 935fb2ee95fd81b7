#include "cluster/cluster_worker.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace rowmill::cluster {

ClusterWorker::ClusterWorker(const CallContext& context, const Session& session)
    : config_(context.config),
      stats_(context.stats),
      caller_(context, session),
      store_(config_.servers, std::bind_front(&Caller::Call, &caller_)) {
  tables_.on_push = [this](const store::Push& push) {
    stats_.CountStep(push.step, push.report.stats);
  };
  caller_.Join("", config_.timeouts.timeout);
}

std::vector<store::TaskReport> ClusterWorker::Tasks(store::TaskReport mine) {
  std::vector<Reader> servers;
  if (is_chief()) servers = caller_.Call(CallOp::kReport, std::vector<Message>(config_.servers));
  mine.bytes_sent = stats_.bytes_sent;
  mine.bytes_received = stats_.bytes_received;
  mine.calls = stats_.calls;
  mine.waiting_seconds = stats_.waiting_seconds - waited_before_;
  mine.busy_seconds = std::max(0.0, mine.busy_seconds - mine.waiting_seconds);
  std::vector<store::TaskReport> tasks;
  for (std::string& part : AllGather(Flatten(ToMessage(mine)))) {
    Reader reader(Unflatten(std::move(part)));
    tasks.push_back(Decode<store::TaskReport>(reader));
  }
  for (Reader& reply : servers) tasks.push_back(Decode<store::TaskReport>(reply));
  return tasks;
}

}  // namespace rowmill::cluster
