#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/math.h"
#include "data/file_layout.h"
#include "table/key.h"

namespace rowmill {

enum class ColumnKind {
  kIgnored,
  kLabel,
  kCategorical,  // A row for each value.
  kNumeric,      // A scaled number, and a row for each range of values.
  kBoth,         // A scaled number, and a row for each value.
};

// Brings a column's values near zero, with a spread of one.
struct Scaling {
  static constexpr double kLimit = 10;

  bool logarithmic = false;
  double center = 0;
  double scale = 1;

  float operator()(double x) const {
    if (logarithmic) x = std::copysign(Log(1 + std::abs(x)), x);
    return static_cast<float>(std::clamp((x - center) * scale, -kLimit, kLimit));
  }
};

struct Column {
  std::string name;
  ColumnKind kind = ColumnKind::kIgnored;
  Scaling scaling;
  // For kNumeric, ascending. A value's key is the number of edges at or below it.
  std::vector<double> edges;

  bool has_number() const { return kind == ColumnKind::kNumeric || kind == ColumnKind::kBoth; }
  bool is_feature() const { return has_number() || kind == ColumnKind::kCategorical; }

  // For a column with numbers. Under kBoth the key is the value's bits.
  Key KeyOf(double value) const {
    if (kind == ColumnKind::kBoth) return std::bit_cast<Key>(value);
    return static_cast<Key>(std::ranges::upper_bound(edges, value) - edges.begin());
  }
  // The user's value behind a row of this column's table: an id, a number or a range.
  std::string ValueOf(Id id) const;
};

// Which labels mean 1 and 0, in canonical form. If they are empty: 1, yes or true, and 0, -1, no or
// false.
struct LabelWords {
  std::string positive;
  std::string negative;

  std::optional<float> Parse(std::string_view cell) const;
  // Why `cell` was refused.
  std::string Complaint(std::string_view cell) const;
};

// How records become examples. Settled from the first records of the training input, then frozen.
struct Schema {
  std::vector<Column> columns;
  bool from_header = false;
  LabelWords label_words;
  bool keep_names = true;

  size_t LabelColumn() const;
  // The column behind each field and its table. Ranges come first, then values.
  std::vector<size_t> FieldColumns() const;
  // The column behind each of an example's numbers.
  std::vector<size_t> NumberColumns() const;
  ColumnNames Names() const;

  Json ToJson() const;
  static Schema FromJson(const Json& json);
};

std::string_view NameOf(ColumnKind kind);

// One line for each kind of column, naming those of that kind.
std::vector<std::string> Describe(const Schema& schema);

}  // namespace rowmill
