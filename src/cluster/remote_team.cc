#include "cluster/remote_team.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "cluster/table_messages.h"

namespace rowmill {
namespace {

template <class T>
T DecodePart(std::string bytes) {
  Reader reader(Unflatten(std::move(bytes)));
  return Decode<T>(reader);
}

}  // namespace

std::vector<std::string> RemoteTeam::Gather(const std::string& mine, bool can_catch_up) {
  const Message body = Writer().Put(can_catch_up).PutString(mine).Finish();
  auto parts =
      Decode<std::vector<std::string>>(caller_.Call(Op::kGather, {body}, mine.size() * size())[0]);
  if (parts.size() != size()) throw BadMessage("a gather has the wrong number of parts");
  return parts;
}

std::vector<Reader> RemoteTeam::CallAll(Op op, const Message& body) {
  return caller_.Call(op, std::vector<Message>(config_.servers, body));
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
  // A server may have been started in another folder.
  if (from) request.from->folder = AbsolutePath(from->folder);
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
  Tally tally;
  status_ = {};
  for (uint32_t server = 0; server < replies.size(); ++server) {
    const auto own = Decode<Tally>(replies[server]);
    // Any server may have been asked to stop.
    tally += server == 0 ? own : Tally{.stop = own.stop};
    status_ += Decode<TableStatus>(replies[server]);
    router_.Merge(server, replies[server], pull);
  }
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

void RemoteTeam::Prefetch(std::span<const KeyList> keys) {
  caller_.Call(Op::kPrefetch, router_.SplitKeys(keys));
}

AgeCounts RemoteTeam::Ages() {
  AgeCounts ages;
  for (Reader& reply : CallAll(Op::kAges)) ages += Decode<AgeCounts>(reply);
  return ages;
}

void RemoteTeam::Evict(Age cutoff) {
  if (is_chief()) CallAll(Op::kEvict, Writer().Put(cutoff).Finish());
  Gather("", false);
}

std::vector<ShardInfo> RemoteTeam::Save(SaveRequest request, uint64_t generation) {
  std::vector<ShardInfo> shards;
  if (is_chief()) {
    shards = SaveOnServers(
        config_.servers, std::move(request), generation,
        [&](const std::vector<Message>& bodies) { return caller_.Call(Op::kSave, bodies); });
    status_.unsynced_saves = config_.servers;
  }
  return DecodePart<std::vector<ShardInfo>>(AllGather(Flatten(ToMessage(shards)))[0]);
}

std::vector<TaskReport> RemoteTeam::Tasks(TaskReport mine) {
  std::vector<Reader> servers;
  if (is_chief()) servers = CallAll(Op::kReport);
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
