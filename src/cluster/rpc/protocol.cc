#include "cluster/rpc/protocol.h"

#include <nlohmann/json.hpp>

#include <new>

#include "base/text.h"
#include "cluster/rpc/wire.h"

namespace rowmill {
namespace wire {

void Fields(Is<Ticket> auto& m, auto& f) {
  f(m.session, m.server_incarnation, m.rank, m.epoch, m.sequence);
}
void Fields(Is<TaskName> auto& m, auto& f) { f(m.role, m.index); }
void Fields(Is<Outcome> auto& m, auto& f) { f(m.kind, m.message, m.reporter); }
void Fields(Is<Session> auto& m, auto& f) {
  f(m.number, m.job, m.isa, m.server_incarnations, m.epoch, m.joins_late);
}
void Fields(Is<HeartbeatReply> auto& m, auto& f) { f(m.version, m.session, m.outcome, m.refusal); }
void Fields(Is<BucketRange> auto& m, auto& f) { f(m.begin, m.end); }
void Fields(Is<ShardInfo> auto& m, auto& f) {
  f(m.file, m.bytes, m.checksum, m.buckets, m.rows, m.digest, m.is_delta);
}
void Fields(Is<SavedTables> auto& m, auto& f) {
  f(m.folder, m.specs, m.snapshot.step, m.snapshot.shards);
}
void Fields(Is<SaveRequest> auto& m, auto& f) {
  f(m.folder, m.file, m.after, m.tracks_changes, m.syncs_in_background);
}
void Fields(Is<TableStatus> auto& m, auto& f) {
  f(m.rows, m.evictable_rows, m.spilled_rows, m.reached_limit, m.unsynced_saves);
}
void Fields(Is<AgeCounts> auto& m, auto& f) {
  for (auto& bin : m.bins) f(bin);
}
void Fields(Is<StepStats> auto& m, auto& f) {
  f(m.examples, m.skipped, m.loss, m.labels.lowest, m.labels.highest, m.labels.chance_loss);
}
void Fields(Is<StepReport> auto& m, auto& f) {
  f(m.stats, m.flags.stop, m.flags.checkpoint, m.flags.more);
}
void Fields(Is<TableStore::EvictingTable> auto& m, auto& f) {
  f(m.table, m.step, m.rows, m.eviction.after, m.eviction.max_rows);
}
void Fields(Is<TableStore::Reply> auto& m, auto& f) { f(m.report, m.status, m.evicting); }
void Fields(Is<TableStore::Naming> auto& m, auto& f) { f(m.table, m.saved_as); }
void Fields(Is<Initializer> auto& m, auto& f) {
  f(m.seed, m.scale, m.random_width, m.is_normal, m.center);
}
void Fields(Is<Heartbeat> auto& m, auto& f) {
  f(m.name, m.workers, m.incarnation, m.count, m.config_fingerprint, m.isa, m.job, m.last_session,
    m.wants_session, m.outcome, m.version_seen);
}
void Fields(Is<JoinRequest> auto& m, auto& f) {
  f(m.job, m.workers, m.timeout, m.buckets, m.staleness, m.isa);
}
void Fields(Is<Schedule> auto& m, auto& f) {
  f(m.shape, m.warmup_steps, m.decay_steps, m.earlier_steps);
}
void Fields(Is<Optimizer> auto& m, auto& f) {
  f(m.rule, m.rate, m.vector_width, m.vector_rate, m.schedule, m.clip, m.weight_decay, m.epsilon,
    m.initial_accumulator, m.beta1, m.beta2, m.l1, m.l2);
}
void Fields(Is<TaskReport> auto& m, auto& f) {
  f(m.role, m.pid, m.examples, m.rows, m.peak_memory, m.bytes_sent, m.bytes_received,
    m.busy_seconds, m.waiting_seconds);
}

// A spec goes as its JSON, whose reader checks it.
void Fields(const TableSpec& spec, Encoder& f) { f(Dump(ToJson(std::vector{spec}))); }
void Fields(TableSpec& spec, Decoder& f) try {
  const std::vector<TableSpec> specs = TableSpecsFromJson(ParseShallow(f.in.GetString()));
  if (specs.size() != 1) throw BadMessage("a table has no single description");
  spec = specs[0];
} catch (const Json::exception& error) {
  throw BadMessage(error.what());
}

}  // namespace wire

template <class T>
void Encode(const T& value, Writer& out) {
  wire::Encoder{out}(value);
}

template <class T>
T Decode(Reader& in) {
  T value;
  wire::Decoder{in}(value);
  return value;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROWMILL_MESSAGE(T)                 \
  template void Encode(const T&, Writer&); \
  template T Decode(Reader&)
// NOLINTEND(bugprone-macro-parentheses)
ROWMILL_MESSAGE(Ticket);
ROWMILL_MESSAGE(Heartbeat);
ROWMILL_MESSAGE(HeartbeatReply);
ROWMILL_MESSAGE(SaveRequest);
ROWMILL_MESSAGE(JoinRequest);
ROWMILL_MESSAGE(Outcome);
ROWMILL_MESSAGE(std::optional<Optimizer>);
ROWMILL_MESSAGE(std::optional<Initializer>);
ROWMILL_MESSAGE(std::optional<uint64_t>);
ROWMILL_MESSAGE(std::optional<SavedTables>);
ROWMILL_MESSAGE(StepReport);
ROWMILL_MESSAGE(TableStore::Reply);
ROWMILL_MESSAGE(std::vector<TableStore::Naming>);
ROWMILL_MESSAGE(std::vector<uint64_t>);
ROWMILL_MESSAGE(TaskReport);
ROWMILL_MESSAGE(AgeCounts);
ROWMILL_MESSAGE(std::optional<ShardInfo>);
ROWMILL_MESSAGE(std::vector<TableSpec>);
ROWMILL_MESSAGE(std::vector<std::string>);

std::string Flatten(const Message& message) {
  std::string bytes;
  for (const Message::Piece& piece : message.pieces) bytes += piece.bytes;
  return bytes;
}

Message Unflatten(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {{{*owner, owner}}};
}

Message MakeRequest(Op op, const Message& body) {
  Message request = Writer().Put(kProtocol).Put(op).Finish();
  request.Append(body);
  return request;
}

Message MakeReply(Status status, const Message& body) {
  Message reply = Writer().Put(status).Finish();
  reply.Append(body);
  return reply;
}

Message ErrorReply() {
  const auto reply = [](Status status, std::string_view text) {
    return MakeReply(status, Writer().PutString(text).Finish());
  };
  try {
    throw;
  } catch (const SessionOver&) {
    return MakeReply(Status::kSessionOver);
  } catch (const InputError& error) {
    return reply(Status::kInputError, error.what());
  } catch (const std::bad_alloc&) {
    return reply(Status::kError, "out of memory");
  } catch (const std::exception& error) {
    return reply(Status::kError, error.what());
  }
}

Status CheckReply(Reader& reply, const std::string& server) {
  constexpr size_t kLongest = 2000;
  const auto status = reply.Get<Status>();
  if (status == Status::kOk || status == Status::kPending) return status;
  if (status == Status::kSessionOver) throw SessionOver();
  const std::string text = Printable(reply.GetString(), kLongest);
  if (status == Status::kInputError) throw InputError("{}: {}", server, text);
  throw Error("{}: {}", server, text);
}

}  // namespace rowmill
