#include "cluster/cluster_worker.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/hash.h"
#include "cluster/tables/run_keeper.h"
#include "net/address.h"

namespace rowmill::cluster {

ClusterWorker::ClusterWorker(const CallContext& context, const Session& session)
    : config_(context.config),
      stats_(context.stats),
      caller_(context, session),
      store_(config_.servers, std::bind_front(&ClusterWorker::Call, this)) {
  tables_.on_push = [this](const store::Push& push) {
    stats_.CountStep(push.step, push.report.stats);
  };
  caller_.Join("", config_.timeouts.timeout);
}

// A worker that died between two servers would otherwise leave a step that can be neither completed
// nor taken back.
std::vector<Reader> ClusterWorker::Call(CallOp op, const std::vector<Message>& bodies,
                                        size_t reply_bytes) {
  if (op != CallOp::kStep || !config_.fewest_workers || config_.servers == 1)
    return caller_.Call(op, bodies, reply_bytes);
  caller_.Call(CallOp::kStage, bodies);
  return caller_.Call(CallOp::kCommit, std::vector<Message>(config_.servers), reply_bytes);
}

std::string ClusterWorker::Host() const {
  const bool is_local = net::Address::Parse(config_.address_of(0), "server 0").is_loopback();
  return is_local ? "127.0.0.1" : net::OwnNetworkAddress();
}

bool ClusterWorker::is_due() const {
  return config_.is_told_to_stop() || context().coordinator->HasNewcomers(caller_.session().number);
}

void ClusterWorker::Post(const std::string& note) {
  caller_.Call(CallOp::kHandover,
               {ToMessage(HandoverOp::kPost, note, caller_.session().server_incarnations)});
}

store::RunRecord ClusterWorker::Collect() {
  const auto ask_all = [&](const Message& body) {
    return caller_.Call(CallOp::kHandover, std::vector(config_.servers, body));
  };
  uint64_t step = 0;
  for (Reader& reply : ask_all(ToMessage(HandoverOp::kInspect)))
    step = std::max(step, reply.Get<uint64_t>());

  store::RunRecord all;
  bool is_whole = true;
  std::vector<Reader> replies = ask_all(ToMessage(HandoverOp::kTakeOver, step));
  for (uint32_t server = 0; server < replies.size(); ++server) {
    is_whole &= replies[server].Get<uint64_t>() == step;
    auto record = Decode<store::RunRecord>(replies[server]);
    if (server != 0) {
      all.status += record.status;
      continue;
    }
    all = std::move(record);
    is_whole &= Decode<std::vector<uint64_t>>(replies[0]) == caller_.session().server_incarnations;
  }
  return is_whole ? all : store::RunRecord();
}

uint64_t ClusterWorker::command() const {
  if (!config_.fewest_workers) return 0;
  std::string text;
  for (const auto& [name, value] : config_.config_fingerprint)
    text += fmt::format("{}={}\n", name, value);
  return HashText(text) | 1;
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
