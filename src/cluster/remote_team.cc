#include "cluster/remote_team.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/hash.h"

namespace rowmill {
namespace {

template <class T>
T DecodePart(std::string bytes) {
  Reader reader(Unflatten(std::move(bytes)));
  return Decode<T>(reader);
}

// A server may have been started in another folder.
std::string Absolute(const std::string& folder) { return std::filesystem::absolute(folder); }

}  // namespace

std::vector<std::string> RemoteTeam::Gather(const std::string& mine, bool can_catch_up) {
  const Message body = Writer().Put(can_catch_up).PutString(mine).Finish();
  auto parts =
      Decode<std::vector<std::string>>(caller_.Call(Op::kGather, {body}, mine.size() * size())[0]);
  if (parts.size() != size()) throw BadMessage("a gather has the wrong number of parts");
  return parts;
}

void RemoteTeam::Open(const std::vector<TableSpec>& specs, const std::optional<SavedTables>& from,
                      uint32_t lanes) {
  router_ = Router(specs, config_.servers);
  const bool is_first = !std::exchange(opened_before_, true);
  if (std::exchange(joins_late_, false)) return;

  OpenRequest request{.specs = specs, .from = from, .lanes = lanes};
  if (request.from) request.from->folder.clear();
  const std::vector<std::string> plans = AllGather(ToHex(HashText(Flatten(ToMessage(request)))));
  for (uint32_t worker = 1; worker < size(); ++worker) {
    if (plans[worker] == plans[0]) continue;
    throw PlansDiffer(
        "worker {} would start from another model than worker 0. All tasks need the same files, "
        "and the same --resume and --init-from",
        worker);
  }
  if (from) request.from->folder = Absolute(from->folder);
  // In async mode every worker's push is a step of its own. Adam's steps do not shrink with the
  // gradient, so the dense weights, which are in all of them, would move that many times as far.
  for (TableSpec& spec : request.specs) {
    if (is_async() && spec.is_dense() && spec.optimizer.rule == kernels::Rule::kAdam)
      spec.optimizer.rate /= std::min(size(), lanes);
  }
  if (is_chief()) OpenServers(std::move(request));
  // Later, the tables are not as the last checkpoint has them.
  Gather("", is_first);
}

RemoteTeam::Held RemoteTeam::Attach(uint32_t lanes) {
  if (is_chief()) OpenServers({.keep = true, .lanes = lanes});
  Gather("", false);
  Reader reply = caller_.Call(Op::kDescribe, {Message()})[0];
  const auto step = reply.Get<uint64_t>();
  Held held{Decode<std::vector<TableSpec>>(reply), step};
  router_ = Router(held.specs, config_.servers);
  return held;
}

void RemoteTeam::OpenServers(OpenRequest request) {
  request.workers = size();
  request.staleness = config_.staleness;
  request.isa = isa_;
  std::vector<Message> bodies;
  for (uint32_t server = 0; server < config_.servers; ++server) {
    request.buckets = BucketsOf(server, config_.servers);
    bodies.push_back(ToMessage(request));
  }
  caller_.Call(Op::kOpen, bodies);
}

Tally RemoteTeam::Exchange(const Push* push, const Pull* pull) {
  const std::vector<Message> requests = router_.Split(push, pull);
  std::vector<Reader> replies = caller_.Call(Op::kExchange, requests, router_.reply_bytes());
  Tally tally = router_.Merge(0, replies[0], pull);
  // Any server may have been asked to stop.
  for (uint32_t server = 1; server < replies.size(); ++server)
    tally.stop += router_.Merge(server, replies[server], pull).stop;
  if (push != nullptr) {
    unsettled_ += push->tally;
    stats_.step = push->step;
    stats_.examples += push->tally.examples;
    stats_.loss += push->tally.loss;
  }
  return tally;
}

Tally RemoteTeam::Settle() {
  if (!is_async()) return {};
  const std::vector<std::string> parts =
      AllGather(Flatten(ToMessage(std::exchange(unsettled_, {}))));
  Tally others;
  for (uint32_t worker = 0; worker < size(); ++worker) {
    if (worker != rank()) others += DecodePart<Tally>(parts[worker]);
  }
  return others;
}

std::vector<ShardInfo> RemoteTeam::Save(const std::string& folder, uint64_t generation) {
  std::vector<ShardInfo> shards;
  if (is_chief()) {
    std::vector<Message> bodies;
    for (uint32_t server = 0; server < config_.servers; ++server) {
      bodies.push_back(ToMessage(SaveRequest{Absolute(folder), ShardFileName(generation, server)}));
    }
    for (Reader& reply : caller_.Call(Op::kSave, bodies))
      shards.push_back(Decode<ShardInfo>(reply));
  }
  return DecodePart<std::vector<ShardInfo>>(AllGather(Flatten(ToMessage(shards)))[0]);
}

std::vector<TaskReport> RemoteTeam::Tasks(TaskReport mine) {
  std::vector<Reader> servers;
  if (is_chief()) servers = caller_.Call(Op::kReport, std::vector<Message>(config_.servers));
  mine.bytes_sent = stats_.bytes_sent;
  mine.bytes_received = stats_.bytes_received;
  mine.waiting_seconds = stats_.waiting_seconds - waited_before_;
  mine.busy_seconds = std::max(0.0, mine.busy_seconds - mine.waiting_seconds);
  std::vector<TaskReport> tasks;
  for (std::string& part : AllGather(Flatten(ToMessage(mine))))
    tasks.push_back(DecodePart<TaskReport>(std::move(part)));
  for (Reader& reply : servers) tasks.push_back(Decode<TaskReport>(reply));
  return tasks;
}

}  // namespace rowmill
