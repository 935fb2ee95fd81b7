#include "cluster/remote_table_store.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include "base/file_system.h"

namespace rowmill {
namespace {

void PutNamings(std::span<const TableStore::Naming> tables, Writer& out) {
  out.Put<uint64_t>(tables.size());
  for (const auto& [table, saved_as] : tables) out.PutString(table).PutString(saved_as);
}

}  // namespace

RemoteTableStore::Shares RemoteTableStore::Share(const KeyList& list) const {
  const uint32_t servers = client_.servers();
  Shares shares(servers);
  if (servers == 1) {
    shares[0].resize(list.keys.size());
    std::iota(shares[0].begin(), shares[0].end(), 0);
    return shares;
  }
  for (Buffer<uint32_t>& share : shares) share.reserve(list.keys.size() / servers * 9 / 8 + 16);
  for (uint32_t i = 0; i < list.keys.size(); ++i)
    shares[ServerOf(list.keys[i], servers)].emplace_back() = i;
  return shares;
}

std::vector<Reader> RemoteTableStore::Call(TableOp op, FunctionRef<void(uint32_t, Writer&)> write,
                                           size_t reply_bytes) {
  const bool is_step = op == TableOp::kPush && in_step_;
  std::vector<Message> bodies;
  for (uint32_t server = 0; server < client_.servers(); ++server) {
    Writer out;
    write(server, is_step ? out : out.Put(op));
    bodies.push_back(out.Finish());
  }
  return client_.Call(is_step ? ClientOp::kStep : ClientOp::kTables, bodies, reply_bytes);
}

void RemoteTableStore::Open(const TableSpec& spec, bool leads) {
  Call(TableOp::kOpen, [&](uint32_t, Writer& out) { Encode(std::vector{spec}, out.Put(leads)); });
}

void RemoteTableStore::Drop(const std::string& table) {
  Call(TableOp::kDrop, [&](uint32_t, Writer& out) { out.PutString(table); });
}

TableStore::Description RemoteTableStore::Describe(const std::string& table) {
  Description all;
  for (Reader& reply :
       Call(TableOp::kDescribe, [&](uint32_t, Writer& out) { out.PutString(table); })) {
    all.rows += reply.Get<uint64_t>();
    all.step = std::max(all.step, reply.Get<uint64_t>());
    all.spec = Decode<std::vector<TableSpec>>(reply).at(0);
  }
  all.spec.name = table;
  return all;
}

void RemoteTableStore::Pull(std::span<const Fetch> fetches) {
  std::vector<Shares> shares;
  size_t reply_bytes = 0;
  for (const Fetch& fetch : fetches) {
    shares.push_back(Share(*fetch.list));
    reply_bytes += fetch.out.rows * fetch.out.cols * sizeof(float);
  }
  const auto write = [&](uint32_t server, Writer& out) {
    out.Put<uint64_t>(fetches.size());
    for (size_t i = 0; i < fetches.size(); ++i) {
      const Fetch& fetch = fetches[i];
      out.PutString(fetch.table).Put(fetch.absent == Absent::kZero).Put<uint64_t>(fetch.out.cols);
      PutIds(*fetch.list, shares[i][server], false, out);
    }
  };
  std::vector<Reader> replies = Call(TableOp::kPull, write, reply_bytes);
  for (size_t i = 0; i < fetches.size(); ++i) {
    const Matrix out = fetches[i].out;
    const size_t row_bytes = out.cols * sizeof(float);
    if (replies.size() == 1 && out.stride == out.cols) {
      replies[0].Read(out.data, out.rows * row_bytes);
      continue;
    }
    for (size_t server = 0; server < replies.size(); ++server) {
      for (const uint32_t place : shares[i][server]) replies[server].Read(out[place], row_bytes);
    }
  }
}

void RemoteTableStore::Push(std::span<const Update> updates) {
  std::vector<Shares> shares;
  for (const Update& update : updates) {
    Validate(update);
    shares.push_back(Share(*update.list));
  }
  std::vector<Reader> replies = Call(TableOp::kPush, [&](uint32_t server, Writer& out) {
    out.Put<uint64_t>(updates.size());
    for (size_t i = 0; i < updates.size(); ++i) {
      Encode(updates[i].optimizer, out.PutString(updates[i].table));
      PutIds(*updates[i].list, shares[i][server], true, out);
      PutRows(updates[i].gradients, shares[i][server], out);
    }
  });
  Sweep(replies);
}

void RemoteTableStore::Sweep(std::span<Reader> replies) {
  struct Standing {
    uint64_t step = 0;
    uint64_t rows = 0;
    Eviction eviction;
  };
  std::map<std::string, Standing> tables;
  for (Reader& reply : replies) {
    while (reply.Get<bool>()) {
      Standing& table = tables[reply.GetString()];
      table.step = std::max(table.step, reply.Get<uint64_t>());
      table.rows += reply.Get<uint64_t>();
      table.eviction = {reply.Get<uint64_t>(), reply.Get<uint64_t>()};
    }
  }
  for (const auto& entry : tables) {
    const std::string& table = entry.first;
    const auto& [step, rows, eviction] = entry.second;
    if (!eviction.IsDue(step, rows)) continue;
    const Age cutoff = eviction.Cutoff(rows, [&] {
      AgeCounts ages;
      for (Reader& reply :
           Call(TableOp::kAges, [&](uint32_t, Writer& out) { out.PutString(table); }))
        ages += Decode<AgeCounts>(reply);
      return ages;
    });
    Call(TableOp::kEvict, [&](uint32_t, Writer& out) { out.PutString(table).Put(cutoff); });
  }
}

void RemoteTableStore::Write(const std::string& table, const Edit& edit) {
  Validate(table, edit);
  const Shares shares = edit.list == nullptr ? Shares() : Share(*edit.list);
  Call(TableOp::kWrite, [&](uint32_t server, Writer& out) {
    out.PutString(table).Put(edit.initializer.has_value());
    if (const auto& i = edit.initializer)
      out.Put(i->seed).Put(i->scale).Put(i->random_width).Put(i->is_normal).Put(i->center);
    out.Put(edit.optimizer.has_value());
    if (edit.optimizer) Encode(*edit.optimizer, out);
    out.Put(edit.step.has_value());
    if (edit.step) out.Put(*edit.step);
    out.Put(edit.list != nullptr);
    if (edit.list == nullptr) return;
    PutIds(*edit.list, shares[server], true, out.Put(edit.drops_other_rows));
    PutRows(edit.weights, shares[server], out);
    PutRows(edit.state, shares[server], out);
  });
}

TableStore::Contents RemoteTableStore::Read(const std::string& table, bool state) {
  const Description description = Describe(table);
  const size_t width = state ? description.spec.state_width() : description.spec.width;
  std::vector<Reader> replies = Call(
      TableOp::kRead, [&](uint32_t, Writer& out) { out.PutString(table).Put(state); },
      description.rows * (sizeof(Key) + width * sizeof(float)));
  Contents contents;
  std::vector<size_t> starts = {0};
  for (Reader& reply : replies) {
    GetIds(reply, contents.ids);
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

std::vector<ShardInfo> RemoteTableStore::Save(std::span<const Naming> tables, SaveRequest request,
                                              uint64_t generation) {
  return SaveOnServers(client_.servers(), std::move(request), generation,
                       [&](const std::vector<Message>& requests) {
                         return Call(TableOp::kSave, [&](uint32_t server, Writer& out) {
                           PutNamings(tables, out);
                           const std::string bytes = Flatten(requests[server]);
                           std::ranges::copy(bytes, out.Extend<char>(bytes.size()).begin());
                         });
                       });
}

// A server may have been started in another folder, so the path is made absolute.
void RemoteTableStore::Load(std::span<const Naming> tables, const TableIndex& from) {
  SavedTables saved = from.saved;
  saved.folder = AbsolutePath(saved.folder);
  Call(TableOp::kLoad, [&](uint32_t, Writer& out) {
    PutNamings(tables, out);
    Encode(saved, out);
    for (const uint64_t step : from.steps) out.Put(step);
  });
}

}  // namespace rowmill
