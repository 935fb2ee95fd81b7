// The width, the initializer and the storage of a table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/wire/message.h"
#include "kernels/matrix.h"
#include "kernels/sparse/narrow.h"
#include "table/eviction.h"
#include "table/keys/key.h"
#include "table/optimizer.h"

namespace rowmill::table {

// A row's first weights, which depend on the seed and the key alone.
struct Initializer {
  uint64_t seed = 0;
  // The first `random_width` weights are uniform within this distance of zero. The rest are zero.
  float scale = 0;
  size_t random_width = 0;
  // If set, they are normal instead, and `scale` is their standard deviation.
  bool is_normal = false;
  float center = 0;  // Added to each of them.

  void Fill(Key key, std::span<float> weights) const;
  // Sets weights[i] for keys[i], for each i of `places`.
  void Fill(const Key* keys, std::span<const uint32_t> places, Matrix weights) const;
};

// Which ids have rows, and in how many bits. docs/large-tables.md has the rules.
struct Storage {
  kernels::RowType type = kernels::RowType::kFp32;  // Of the weights. The state is always fp32.
  uint32_t min_count = 1;
  Eviction eviction;

  static const std::vector<std::string>& TypeNames();
  static kernels::RowType TypeNamed(std::string_view name);
  const std::string& type_name() const { return TypeNames()[static_cast<size_t>(type)]; }

  bool operator==(const Storage&) const = default;
};

// A sparse table has a row for each id. A dense one is a layer's matrix. Both are saved as rows
// with keys, which for a dense table are the rows' numbers.
struct TableSpec {
  static constexpr size_t kMaxWidth = size_t{1} << 20;
  static constexpr size_t kMaxDenseRows = size_t{1} << 24;

  std::string name;
  size_t width = 0;
  size_t dense_rows = 0;  // 0 for a sparse table.
  Initializer initializer;
  Optimizer optimizer;
  Storage storage;

  bool is_dense() const { return dense_rows != 0; }
  size_t state_width() const { return optimizer.StateWidth(width); }
  bool HasStateLike(const TableSpec& other) const {
    return optimizer.rule == other.optimizer.rule && state_width() == other.state_width();
  }
  // Whether a save of one holds the same things as a save of the other.
  bool IsSavedLike(const TableSpec& other) const {
    return width == other.width && HasStateLike(other) && storage.type == other.storage.type &&
           storage.min_count == other.storage.min_count &&
           storage.eviction.is_on() == other.storage.eviction.is_on();
  }
};

// The same rows with their weights alone: no optimizer state, counts or ages.
std::vector<TableSpec> WithoutState(std::vector<TableSpec> specs);

Json ToJson(const std::vector<TableSpec>& specs);
// Throws an InputError or a JSON exception unless the specs are usable.
std::vector<TableSpec> TableSpecsFromJson(const Json& json);

// In a message it goes as its JSON, whose reader checks it. See base/wire/wire.h.
void Encode(const TableSpec& spec, Writer& out);
void Decode(Reader& in, TableSpec& spec);

}  // namespace rowmill::table
