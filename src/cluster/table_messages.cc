#include "cluster/table_messages.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/file_system.h"
#include "cluster/protocol.h"
#include "kernels/rows.h"

namespace rowmill {

void PutIds(const KeyList& list, std::span<const uint32_t> positions, bool with_names,
            Writer& out) {
  const std::span<Key> keys = out.Put<uint64_t>(positions.size()).Extend<Key>(positions.size());
  std::ranges::transform(positions, keys.begin(), [&](uint32_t i) { return list.keys[i]; });
  std::string names;
  if (with_names && !list.names.empty()) {
    for (const uint32_t i : positions) (names += list.names[i]) += '\0';
  }
  out.PutString(names);
  const size_t counted = with_names && !list.counts.empty() ? positions.size() : 0;
  std::ranges::transform(positions.first(counted),
                         out.Put<uint64_t>(counted).Extend<uint32_t>(counted).begin(),
                         [&](uint32_t i) { return i < list.counts.size() ? list.counts[i] : 1; });
}

void PutRows(ConstMatrix rows, std::span<const uint32_t> positions, Writer& out) {
  const size_t count = rows.cols == 0 ? 0 : positions.size();
  float* values =
      out.Put<uint64_t>(rows.cols).Put<uint64_t>(count).Extend<float>(count * rows.cols).data();
  kernels::Pool(rows, {positions.data()}, {values, count, rows.cols});
}

void GetIds(Reader& in, IdList& ids) {
  Buffer<Key> keys(in.GetCount(sizeof(Key)));
  in.Read(keys.data(), keys.size() * sizeof(Key));
  const size_t first = ids.size();
  ids.AppendPacked(keys, in.GetString());
  const size_t counted = in.GetCount(sizeof(uint32_t));
  if (counted > keys.size()) throw BadMessage("the counts do not match the keys");
  for (size_t i = 0; i < counted; ++i) ids.Count(first + i, in.Get<uint32_t>());
}

MatrixBuffer GetRows(Reader& in) {
  const auto width = in.Get<uint64_t>();
  if (width > 2 * TableSpec::kMaxWidth) throw BadMessage("a row is too wide");
  const size_t count = in.GetCount(std::max<size_t>(width * sizeof(float), 1));
  MatrixBuffer rows;
  rows.Resize(count, width);
  in.Read(rows.view().data, count * width * sizeof(float));
  return rows;
}

Optimizer GetOptimizer(Reader& in) {
  auto optimizer = Decode<Optimizer>(in);
  if (static_cast<size_t>(optimizer.rule) >= Optimizer::Names().size() ||
      static_cast<size_t>(optimizer.schedule.shape) >= Schedule::Names().size()) {
    throw BadMessage("no such optimizer");
  }
  return optimizer;
}

std::vector<ShardInfo> SaveOnServers(
    uint32_t servers, SaveRequest request, uint64_t generation,
    FunctionRef<std::vector<Reader>(const std::vector<Message>&)> call) {
  // A server may have been started in another folder.
  request.folder = AbsolutePath(request.folder);
  for (;; request.after.clear()) {
    std::vector<Message> bodies;
    for (uint32_t server = 0; server < servers; ++server) {
      request.file = ShardFileName(generation, server);
      bodies.push_back(ToMessage(request));
    }
    std::vector<ShardInfo> shards;
    for (Reader& reply : call(bodies)) {
      if (auto shard = Decode<std::optional<ShardInfo>>(reply)) shards.push_back(std::move(*shard));
    }
    if (shards.size() == servers) return shards;
    if (request.after.empty()) throw BadMessage("a server has saved nothing");
  }
}

}  // namespace rowmill
