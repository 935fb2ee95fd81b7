// The kind and the encoding of every column.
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
#include "data/cells/cell_rules.h"
#include "data/cells/times.h"
#include "data/schema/column_names.h"
#include "data/schema/target.h"
#include "table/keys/key.h"

namespace rowmill::data {

enum class ColumnKind {
  kIgnored,
  kLabel,
  kCategorical,  // A row for each value.
  kNumeric,      // A scaled number, and a row for each range of values.
  kBoth,         // A scaled number, and a row for each value.
  kList,         // Any number of ids, whose rows are pooled.
  kValues,       // The values of another column's list.
  kWeight,       // How much the example counts.
  kTime,         // A date or a time, which the model gets in parts.
  // These two are in no file.
  kTimePart,  // A row for each hour, weekday or day of a time.
  kCross,     // A row for each combination of other columns' rows.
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

struct ReadOptions;
struct Reading;

struct Column {
  std::string name;
  ColumnKind kind = ColumnKind::kIgnored;
  // Of a number, or of a list's values. Weights are multiplied by its scale.
  Scaling scaling;
  // For kNumeric, ascending. A value's key is the number of edges at or below it.
  std::vector<double> edges;
  CellRules rules;
  // See ColumnShape.
  char separator = 0;
  double missing = 0;
  bool is_optional = false;
  // For kList.
  Pooling pooling = Pooling::kSum;
  std::optional<size_t> values;
  // For a list that is a history: the column whose id attends over it.
  std::optional<size_t> query;
  // The earlier column whose table this one uses.
  std::optional<size_t> shares;
  // For kCross, the columns that it combines. For kTimePart, its one time.
  std::vector<size_t> parts;
  TimePart time_part = TimePart::kHour;

  bool has_number() const { return kind == ColumnKind::kNumeric || kind == ColumnKind::kBoth; }
  bool has_ids() const { return kind == ColumnKind::kCategorical || kind == ColumnKind::kList; }
  bool is_list() const { return kind == ColumnKind::kList || kind == ColumnKind::kValues; }
  bool is_derived() const { return kind >= ColumnKind::kTimePart; }
  bool is_feature() const { return has_number() || has_ids() || is_derived(); }

  // For a column with numbers. Under kBoth the key is the value's bits.
  table::Key KeyOf(double value) const {
    if (kind == ColumnKind::kBoth) return std::bit_cast<table::Key>(value);
    // A binary search whose branches would all be mispredicted, so it has none.
    size_t below = 0;
    size_t count = edges.size();
    for (; count > 1; count -= count / 2)
      below += count / 2 * (edges[below + count / 2 - 1] <= value);
    return below + (count != 0 && edges[below] <= value);
  }
  // The user's value behind a row of this column's table: an id, a number or a range.
  std::string ValueOf(table::Id id) const;
};

// A history keeps only its last items.
inline constexpr size_t kMostHistoryItems = 100;

// One column or several. The model counts the examples and the labels of each combination of their
// values.
struct CountedSet {
  uint64_t number = 0;  // It goes into the keys, and so stays the set's for good.
  std::vector<size_t> columns;
};

// How records become examples. Settled from a sample of the training input, then frozen.
struct Schema {
  // A column that the model reads, and which of the sparse tables holds its rows.
  struct Field {
    size_t column = 0;
    size_t table = 0;
  };

  std::vector<Column> columns;  // The derived ones come last.
  bool from_header = false;
  Format format = Format::kDelimited;
  std::vector<Target> targets;  // In the order of the outputs.
  std::vector<CountedSet> counted;
  // Columns that an update has found gone. The clients of a server may still send them.
  std::vector<std::string> dropped_columns;
  bool keep_names = true;
  // How many ids a record's lists hold between them, on average.
  size_t list_items = 0;
  // How many bytes it has in long texts, on average.
  size_t long_bytes = 0;
  // See ColumnNames.
  double label_lookalikes = 1;
  char decimal_mark = 0;
  bool numbers_unnamed_features = true;
  // The column that says when each example happened, if --time has named one.
  std::optional<size_t> time;
  // The column within whose values AUC is also measured, if any.
  std::string group;

  std::optional<size_t> FindKind(ColumnKind kind) const;
  // The first, which is the one that counts where only one can.
  const Target& target() const { return targets.front(); }
  size_t outputs() const { return targets.size() == 1 ? target().outputs() : targets.size(); }
  // The classes, or several labels. Empty if there is one output.
  std::vector<std::string> OutputNames() const;
  // Ranges come first, then the others.
  std::vector<Field> Fields() const;
  // The place among those of a column that is a feature.
  size_t FieldOf(size_t column) const;
  // Whether it is a list, or a cross with one.
  bool HasManyIds(size_t column) const;
  // The first column of each sparse table, which gives it its name.
  std::vector<size_t> TableColumns() const;
  // The table of a column, by the column's name or position. `flag` is for the message.
  size_t TableNamed(std::string_view name, std::string_view flag) const;
  // The column behind each of an example's numbers.
  std::vector<size_t> NumberColumns() const;
  // The columns that are read from files.
  ColumnNames Names() const;
  // How to read files for this model: only the columns that it uses, and those `also` named.
  Reading ReadingWith(const ReadOptions& options, const std::vector<std::string>& also = {}) const;
  // With these words for a missing value in every column, unless there are none.
  Schema WithMissing(const std::vector<std::string>& words) const;
  Schema WithoutCounts() const;
  // How many records are shuffled together.
  size_t WindowRecords() const;

  Json ToJson() const;
  static Schema FromJson(const Json& json);
};

// The same for records of so many values, and so many bytes in long texts.
size_t WindowRecords(size_t values, size_t long_bytes);

std::string_view NameOf(ColumnKind kind);

// One line for each kind of column, naming those of that kind.
std::vector<std::string> Describe(const Schema& schema);

}  // namespace rowmill::data
