#include "cluster/table_messages.h"

#include <algorithm>
#include <string>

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
  ids.AppendPacked(keys, in.GetString());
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

}  // namespace rowmill
