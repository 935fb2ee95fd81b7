#include "cluster/tables/remote_table_store.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cluster/tables/table_messages.h"
#include "io/file_system.h"

namespace rowmill::cluster {
namespace {

// A server may have been started in another folder.
std::optional<checkpoint::SavedTables> WithAbsolutePath(
    std::optional<checkpoint::SavedTables> saved) {
  if (saved) saved->folder = io::AbsolutePath(saved->folder);
  return saved;
}

void AddReply(const store::TableStore::Reply& more, store::TableStore::Reply& all) {
  all.report.flags.stop |= more.report.flags.stop;  // Any server may have been asked to stop.
  all.status += more.status;
  for (const store::TableStore::EvictingTable& table : more.evicting) {
    const auto known =
        std::ranges::find(all.evicting, table.table, &store::TableStore::EvictingTable::table);
    if (known == all.evicting.end()) continue;
    known->step = std::max(known->step, table.step);
    known->rows += table.rows;
  }
}

// Puts one server's rows in the order of the fetch.
void ReadRows(Reader& in, std::span<const uint32_t> positions, Matrix out) {
  const size_t row_bytes = out.cols * sizeof(float);
  if (positions.size() == out.rows && out.stride == out.cols)
    return in.Read(out.data, out.rows * row_bytes);
  for (const uint32_t position : positions) in.Read(out[position], row_bytes);
}

}  // namespace

void RemoteTableStore::Route(const table::KeyList* list, size_t rows, Shares& shares) const {
  shares.resize(servers_);
  if (servers_ == 1) {
    shares[0].positions.resize(rows);
    return std::iota(shares[0].positions.begin(), shares[0].positions.end(), 0);
  }
  for (store::PulledKeys::Share& share : shares) {
    share.positions.clear();
    share.positions.reserve(rows / servers_ * 9 / 8 + 16);
  }
  for (uint32_t i = 0; i < rows; ++i)
    shares[ServerOf(list != nullptr ? list->keys[i] : i, servers_)].positions.emplace_back() = i;
}

std::vector<Reader> RemoteTableStore::Send(CallOp op, std::span<Writer> requests,
                                           size_t reply_bytes) {
  std::vector<Message> bodies(servers_);
  std::ranges::transform(requests, bodies.begin(), &Writer::Finish);
  return call_(op, bodies, reply_bytes);
}

std::vector<Reader> RemoteTableStore::Broadcast(const Message& request, size_t reply_bytes) {
  return call_(CallOp::kTables, std::vector(servers_, request), reply_bytes);
}

store::TableStore::Reply RemoteTableStore::Exchange(const Step* step,
                                                    std::span<const Fetch> fetches,
                                                    store::PullRecord* record) {
  std::vector<Writer> requests(servers_);
  size_t bytes = 0;
  for (const Update& update : step != nullptr ? step->updates : std::span<const Update>())
    bytes += update.gradients.rows * (update.gradients.cols * sizeof(float) + 16) + 256;
  for (Writer& request : requests) {
    request.Reserve(bytes / servers_);
    request.Put(record != nullptr);
  }
  if (step != nullptr) WriteStep(*step, record, requests);
  store::PullRecord unrecorded;
  store::PullRecord& routes = record != nullptr ? *record : unrecorded;
  WriteFetches(fetches, routes, requests);
  size_t reply_bytes = 0;
  for (const Fetch& fetch : fetches) reply_bytes += fetch.out.rows * fetch.out.cols * sizeof(float);

  std::vector<Reader> replies =
      Send(step != nullptr ? CallOp::kStep : CallOp::kPull, requests, reply_bytes);
  auto all = Decode<Reply>(replies[0]);
  for (uint32_t server = 0; server < servers_; ++server) {
    Reader& reply = replies[server];
    if (server != 0) AddReply(Decode<Reply>(reply), all);
    for (size_t i = 0; i < fetches.size(); ++i)
      ReadRows(reply, routes[i].shares[server].positions, fetches[i].out);
    for (size_t i = 0; i < fetches.size(); ++i) {
      auto& [positions, is_new] = routes[i].shares[server];
      is_new.resize(record != nullptr && fetches[i].list != nullptr ? positions.size() : 0);
      reply.Read(is_new.data(), is_new.size());
    }
    reply.ExpectEnd();
  }
  return all;
}

void RemoteTableStore::WriteStep(const Step& step, const store::PullRecord* record,
                                 std::span<Writer> out) const {
  ROWMILL_CHECK(record == nullptr || step.updates.empty() || record->size() == step.updates.size());
  for (uint32_t server = 0; server < servers_; ++server) {
    // One server is enough to pass a request on to the other workers.
    store::StepReport report = step.report;
    if (server != 0) report.flags = {.more = report.flags.more};
    Encode(report, out[server].Put(step.number));
    out[server].Put(step.forgets_counts).Put<uint64_t>(step.updates.size());
  }
  Shares unrecorded;
  Buffer<uint32_t> new_keys;
  for (size_t i = 0; i < step.updates.size(); ++i) {
    const Update& update = step.updates[i];
    if (record == nullptr) Route(update.list, update.gradients.rows, unrecorded);
    for (uint32_t server = 0; server < servers_; ++server) {
      const auto& [positions, is_new] =
          (record != nullptr ? (*record)[i].shares : unrecorded)[server];
      Encode(update.optimizer, out[server].PutString(update.table).Put(update.list == nullptr));
      if (update.list != nullptr && record == nullptr) {
        PutKeys(*update.list, positions, out[server]);
        PutNamesAndCounts(*update.list, positions, out[server]);
      } else if (update.list != nullptr) {
        new_keys.clear();
        for (size_t k = 0; k < is_new.size(); ++k) {
          if (is_new[k] != 0) new_keys.push_back(positions[k]);
        }
        PutNamesAndCounts(*update.list, new_keys, out[server]);
      }
      PutRows(update.gradients, positions, out[server]);
    }
  }
}

void RemoteTableStore::WriteFetches(std::span<const Fetch> fetches, store::PullRecord& routes,
                                    std::span<Writer> out) const {
  routes.resize(fetches.size());
  for (Writer& request : out) request.Put<uint64_t>(fetches.size());
  for (size_t i = 0; i < fetches.size(); ++i) {
    const Fetch& fetch = fetches[i];
    Route(fetch.list, fetch.list != nullptr ? fetch.list->keys.size() : fetch.out.rows,
          routes[i].shares);
    for (uint32_t server = 0; server < servers_; ++server) {
      out[server]
          .PutString(fetch.table)
          .Put(fetch.list == nullptr)
          .Put(fetch.absent == table::Absent::kZero)
          .Put<uint64_t>(fetch.out.cols);
      const Buffer<uint32_t>& positions = routes[i].shares[server].positions;
      if (fetch.list != nullptr) {
        PutKeys(*fetch.list, positions, out[server]);
      } else {
        out[server].Put<uint64_t>(positions.size());
      }
    }
  }
}

void RemoteTableStore::Prefetch(std::span<const Fetch> fetches) {
  std::vector<Writer> requests(servers_);
  store::PullRecord routes;
  WriteFetches(fetches, routes, requests);
  Send(CallOp::kPrefetch, requests);
}

void RemoteTableStore::Open(const table::TableSpec& spec, bool leads) {
  Broadcast(ToMessage(TableOp::kOpen, spec, leads));
}

void RemoteTableStore::Load(std::span<const Naming> tables, const checkpoint::TableIndex& from) {
  const std::vector namings(tables.begin(), tables.end());
  Broadcast(ToMessage(TableOp::kLoad, namings, WithAbsolutePath(from.saved), from.steps));
}

void RemoteTableStore::Reset(const std::vector<table::TableSpec>& specs,
                             const std::optional<checkpoint::SavedTables>& from) {
  Broadcast(ToMessage(TableOp::kReset, specs, WithAbsolutePath(from)));
}

void RemoteTableStore::Rewind(const std::vector<size_t>& tables,
                              const std::optional<checkpoint::SavedTables>& from) {
  Broadcast(ToMessage(TableOp::kRewind, tables, WithAbsolutePath(from)));
}

void RemoteTableStore::Drop(const std::string& table) {
  Broadcast(ToMessage(TableOp::kDrop, table));
}

store::TableStore::Description RemoteTableStore::Describe(const std::string& table) {
  Description all;
  for (Reader& reply : Broadcast(ToMessage(TableOp::kDescribe, table))) {
    const auto part = Decode<Description>(reply);
    all = {.spec = part.spec, .rows = all.rows + part.rows, .step = std::max(all.step, part.step)};
  }
  if (store::IsPrivateName(table)) all.spec.name = table;
  return all;
}

table::AgeCounts RemoteTableStore::Ages(std::span<const std::string> tables) {
  const std::vector names(tables.begin(), tables.end());
  table::AgeCounts ages;
  for (Reader& reply : Broadcast(ToMessage(TableOp::kAges, names)))
    ages += Decode<table::AgeCounts>(reply);
  return ages;
}

void RemoteTableStore::Evict(std::span<const std::string> tables, table::Age cutoff) {
  Broadcast(ToMessage(TableOp::kEvict, cutoff, std::vector(tables.begin(), tables.end())));
}

void RemoteTableStore::Write(const std::string& table, const Edit& edit) {
  store::Validate(table, edit);
  const Message head = ToMessage(TableOp::kWrite, table, edit.initializer, edit.optimizer,
                                 edit.step, edit.list != nullptr);
  if (edit.list == nullptr) {
    Broadcast(head);
    return;
  }
  Shares shares;
  Route(edit.list, edit.list->keys.size(), shares);
  std::vector<Writer> requests(servers_);
  for (uint32_t server = 0; server < servers_; ++server) {
    const Buffer<uint32_t>& positions = shares[server].positions;
    Writer& out = requests[server];
    out.Append(head);
    PutKeys(*edit.list, positions, out.Put(edit.drops_other_rows));
    PutNamesAndCounts(*edit.list, positions, out);
    PutRows(edit.weights, positions, out);
    PutRows(edit.state, positions, out);
  }
  Send(CallOp::kTables, requests);
}

store::TableStore::Contents RemoteTableStore::Read(const std::string& table, bool state) {
  const Description description = Describe(table);
  const size_t width = state ? description.spec.state_width() : description.spec.width;
  std::vector<Reader> replies =
      Broadcast(ToMessage(TableOp::kRead, state, table),
                description.rows * (sizeof(table::Key) + width * sizeof(float)));
  Contents contents;
  std::vector<size_t> starts = {0};
  for (Reader& reply : replies) {
    const auto keys = Decode<Buffer<table::Key>>(reply);
    contents.ids.AppendPacked(keys, reply.GetString());
    starts.push_back(contents.ids.size());
  }
  MatrixBuffer& rows = state ? contents.state : contents.weights;
  rows.Resize(starts.back(), width);
  for (size_t server = 0; server < replies.size(); ++server) {
    replies[server].Read(rows.view()[starts[server]],
                         (starts[server + 1] - starts[server]) * width * sizeof(float));
    replies[server].ExpectEnd();
  }
  return contents;
}

// If one server has no delta to give, all are asked again for the whole.
std::vector<checkpoint::ShardInfo> RemoteTableStore::Save(std::span<const Naming> tables,
                                                          checkpoint::SaveRequest request,
                                                          uint64_t generation) {
  request.folder = io::AbsolutePath(request.folder);
  const std::vector namings(tables.begin(), tables.end());
  for (;; request.after.clear()) {
    std::vector<Message> requests;
    for (uint32_t server = 0; server < servers_; ++server) {
      request.file = checkpoint::ShardFileName(generation, server);
      requests.push_back(ToMessage(TableOp::kSave, namings, request));
    }
    std::vector<checkpoint::ShardInfo> shards;
    for (Reader& reply : call_(CallOp::kTables, requests, 0)) {
      if (auto shard = Decode<std::optional<checkpoint::ShardInfo>>(reply))
        shards.push_back(std::move(*shard));
    }
    if (shards.size() == servers_) return shards;
    if (request.after.empty()) throw BadMessage("a server has saved nothing");
  }
}

void RemoteTableStore::AwaitSave() { Broadcast(ToMessage(TableOp::kAwaitSave)); }

}  // namespace rowmill::cluster
