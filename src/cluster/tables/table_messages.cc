#include "cluster/tables/table_messages.h"

#include <algorithm>
#include <numeric>

#include "base/wire/wire.h"
#include "kernels/sparse/rows.h"

namespace rowmill::cluster {

void PutKeys(const table::KeyList& list, std::span<const uint32_t> positions, Writer& out) {
  const std::span<table::Key> keys =
      out.Put<uint64_t>(positions.size()).Extend<table::Key>(positions.size());
  std::ranges::transform(positions, keys.begin(), [&](uint32_t i) { return list.keys[i]; });
}

void PutNamesAndCounts(const table::KeyList& list, std::span<const uint32_t> positions,
                       Writer& out) {
  std::string names;
  if (!list.names.empty()) {
    for (const uint32_t i : positions) (names += list.names[i]) += '\0';
  }
  out.PutString(names).Put(!list.counts.empty());
  if (list.counts.empty()) return;
  std::ranges::transform(positions, out.Extend<uint32_t>(positions.size()).begin(),
                         [&](uint32_t i) { return i < list.counts.size() ? list.counts[i] : 1; });
}

void GetNamesAndCounts(Reader& in, std::span<const uint32_t> positions, table::KeyList& list,
                       std::string& text) {
  text = in.GetString();
  list.names.assign(text.empty() ? 0 : list.keys.size(), {});
  std::string_view rest = text;
  for (size_t i = 0; i < positions.size() && !text.empty(); ++i) {
    const size_t end = rest.find('\0');
    if (end == rest.npos) throw BadMessage("the names do not match the keys");
    list.names[positions[i]] = rest.substr(0, end);
    rest.remove_prefix(end + 1);
  }
  const bool has_counts = in.Get<bool>();
  list.counts.assign(has_counts ? list.keys.size() : 0, 0);
  for (size_t i = 0; i < positions.size() && has_counts; ++i)
    list.counts[positions[i]] = in.Get<uint32_t>();
}

void GetNamesAndCounts(Reader& in, table::KeyList& list, std::string& text) {
  Buffer<uint32_t> all(list.keys.size());
  std::iota(all.begin(), all.end(), 0);
  GetNamesAndCounts(in, all, list, text);
}

void PutRows(ConstMatrix rows, std::span<const uint32_t> positions, Writer& out) {
  const size_t count = rows.cols == 0 ? 0 : positions.size();
  float* values =
      out.Put<uint64_t>(rows.cols).Put<uint64_t>(count).Extend<float>(count * rows.cols).data();
  kernels::Pool(rows, {positions.data()}, {values, count, rows.cols});
}

void GetRows(Reader& in, MatrixBuffer& rows) {
  const auto width = in.Get<uint64_t>();
  if (width > 2 * table::TableSpec::kMaxWidth) throw BadMessage("a row is too wide");
  const size_t count = in.GetCount(std::max<size_t>(width * sizeof(float), 1));
  rows.Resize(count, width);
  in.Read(rows.view().data, count * width * sizeof(float));
}

std::optional<table::Optimizer> GetOptimizer(Reader& in) {
  auto optimizer = Decode<std::optional<table::Optimizer>>(in);
  if (optimizer &&
      (static_cast<size_t>(optimizer->rule) >= table::Optimizer::Names().size() ||
       static_cast<size_t>(optimizer->schedule.shape) >= table::Schedule::Names().size())) {
    throw BadMessage("no such optimizer");
  }
  return optimizer;
}

}  // namespace rowmill::cluster
