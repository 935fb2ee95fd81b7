#include "data/detect.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/math.h"
#include "base/text.h"
#include "data/cells.h"
#include "data/column_choices.h"
#include "data/number_profile.h"
#include "data/survey.h"
#include "data/values.h"

namespace rowmill {
namespace {

using Kinds = std::vector<std::optional<ColumnKind>>;

// Kinds are judged from at most so many records, spread evenly over the leading ones.
constexpr size_t kJudgedRecords = 16384;
// The size of a window follows from so many, which no window has fewer than.
constexpr size_t kFirstRecords = 256;

// Some records and their cells.
struct Sample {
  RecordList list;
  Cells cells;
  TextArena arena;

  Sample(RecordReader& reader, size_t count, const ColumnNames& columns)
      : list(reader.Peek(count)) {
    SplitGoodRecords(list.records, ColumnMap(columns), cells, arena);
  }
  size_t stride() const { return DivideUp(cells.rows(), kJudgedRecords); }
};

ColumnNames FindColumns(RecordReader& reader, const ColumnOptions& options) {
  const RecordList first = reader.Peek(kFirstRecords);
  const Record& record = first.records.front();
  if (record.file->format != Format::kDelimited) {
    return SurveyColumns(reader.Peek(WindowRecords(MeanValues(first.records))).records,
                         options.list);
  }
  if (reader.columns().names.size() > 1) return reader.columns();
  throw InputError(
      "{}:{}: found one column. Columns are separated by tabs, commas, semicolons, bars or spaces; "
      "for another kind of file, give --format",
      record.file->name, record.line);
}

// What separates the ids in a column of texts, if they are lists.
std::optional<char> ListSeparator(const Cells& cells, size_t column, bool chosen) {
  constexpr std::string_view kSeparators = "|;,^ ";
  size_t best = kSeparators.size() - 1;
  size_t filled = 0;
  for (size_t row = 0; row < cells.rows(); ++row) {
    const std::string_view cell = cells(row, column);
    if (IsMissing(cell)) continue;
    // "[18,25]" may be a range, so brackets make a list only as Python and JSON write one.
    if (!chosen && !IsBracketed(cell)) return std::nullopt;
    filled += cell == "[]" || cell.find(", ") != cell.npos || cell.find("\",") != cell.npos ||
              std::ranges::count(cell, ',') > 1;
    best = std::min(best, kSeparators.find_first_of(cell));
  }
  return chosen || filled != 0 ? std::optional(kSeparators[best]) : std::nullopt;
}

// Settles which columns are lists, in both `columns` and `kinds`.
void FindLists(RecordReader& reader, ColumnNames& columns, Kinds& kinds) {
  const auto may_be_list = [&](size_t i) {
    return !kinds[i] || kinds[i] == ColumnKind::kList || kinds[i] == ColumnKind::kCategorical;
  };
  for (size_t i = 0; i < kinds.size(); ++i) {
    columns.shapes[i].is_list &= may_be_list(i);
    columns.shapes[i].is_used = kinds[i] != ColumnKind::kIgnored && kinds[i] != ColumnKind::kList;
  }
  const Sample first(reader, kFirstRecords, columns);
  for (size_t i = 0; i < kinds.size(); ++i) {
    ColumnShape& shape = columns.shapes[i];
    if (!shape.is_list && (!kinds[i] || kinds[i] == ColumnKind::kList)) {
      shape.separator = ListSeparator(first.cells, i, kinds[i].has_value()).value_or(0);
      shape.is_list = shape.separator != 0;
    }
    if (shape.is_list) kinds[i] = ColumnKind::kList;
  }
}

size_t MeanListItems(RecordReader& reader, const ColumnNames& columns) {
  if (std::ranges::none_of(columns.shapes, &ColumnShape::is_list)) return 0;
  const Sample first(reader, kFirstRecords, columns);
  size_t items = 0;
  for (size_t i = 0; i < columns.shapes.size(); ++i)
    items += columns.shapes[i].is_list ? first.cells.lists(i).items.size() : 0;
  return items / first.cells.rows();
}

// Hex digests and zero-padded codes are ids, even where they happen to read as numbers.
bool LooksLikeCode(std::string_view cell) {
  const bool padded = cell.size() > 2 && cell[0] == '0' && std::ranges::all_of(cell, IsDigit);
  const bool hex = cell.size() >= 6 && !std::ranges::all_of(cell, IsDigit) &&
                   std::ranges::all_of(cell, [](unsigned char c) { return std::isxdigit(c) != 0; });
  return padded || hex;
}

// Looks at the leading records' columns, one at a time.
class Judge {
 public:
  Judge(const Sample& sample, const Target& target, size_t label)
      : cells_(sample.cells), stride_(sample.stride()), labels_(cells_.rows()) {
    for (size_t row = 0; row < cells_.rows(); row += stride_)
      labels_[row] = target.Parse(cells_(row, label));
  }

  void Fit(Column& column, size_t index, bool chosen) const {
    if (column.kind == ColumnKind::kList) return FitList(column, index);
    if (column.kind == ColumnKind::kValues) return;
    column.missing = MissingShare(index);
    if (column.kind == ColumnKind::kWeight) column.scaling.scale = 1 / MeanWeight(index);
    if (!chosen || column.has_number()) FitNumbers(column, index, chosen);
    if (column.kind == ColumnKind::kCategorical) column.is_boolean = IsBoolean(index);
  }

  // Frequencies are kept away from 0 and 1.
  std::vector<double> Priors(const Target& target, std::optional<size_t> weight_column,
                             double weight_scale) const {
    if (target.task == Task::kRegression) return {0};
    std::vector<double> counts(std::max<size_t>(target.outputs(), 2), 1);
    double all = static_cast<double>(counts.size());
    for (size_t row = 0; row < cells_.rows(); row += stride_) {
      const std::optional<float> label = labels_[row];
      const double weight = weight_column ? WeightAt(row, *weight_column) * weight_scale : 1;
      if (!label) continue;
      counts[static_cast<size_t>(*label)] += weight;
      all += weight;
    }
    const double rate = counts[1] / all;
    if (target.task == Task::kBinary) return {Log(rate / (1 - rate) * target.negative_rate)};
    for (double& count : counts) count = Log(count / all);
    return counts;
  }

 private:
  double MissingShare(size_t index) const {
    const size_t stride = DivideUp(cells_.rows(), kFirstRecords);
    size_t missing = 0;
    for (size_t row = 0; row < cells_.rows(); row += stride)
      missing += IsMissing(cells_(row, index));
    return static_cast<double>(missing) / static_cast<double>(DivideUp(cells_.rows(), stride));
  }

  double WeightAt(size_t row, size_t index) const {
    const double weight = ParseNumber(cells_(row, index)).value_or(1);
    return weight >= 0 && weight <= kMaxWeight ? weight : 1;
  }

  double MeanWeight(size_t index) const {
    double sum = 0;
    for (size_t row = 0; row < cells_.rows(); ++row) sum += WeightAt(row, index);
    return sum > 1 / kMaxWeight ? sum / static_cast<double>(cells_.rows()) : 1;
  }

  bool IsBoolean(size_t index) const {
    bool any = false;
    for (size_t row = 0; row < cells_.rows(); row += stride_) {
      const std::string_view cell = cells_(row, index);
      if (IsMissing(cell)) continue;
      if (!EqualsIgnoringCase(cell, "true") && !EqualsIgnoringCase(cell, "false")) return false;
      any = true;
    }
    return any;
  }

  // Values are scaled to a mean square of 1, which is what ids without values have.
  void FitList(Column& column, size_t index) const {
    const ItemLists& lists = cells_.lists(column.values.value_or(index));
    double squares = 0;
    double count = 0;
    double empty = 0;
    for (size_t row = 0; row < cells_.rows(); ++row) {
      empty += lists[row].empty() ? 1 : 0;
      if (row % stride_ != 0) continue;
      for (const Item& item : lists[row]) {
        const double value = ParseNumber(column.values ? item.text() : item.value()).value_or(1);
        if (value == 0 || !(std::abs(value) < 1e100)) continue;
        squares += value * value;
        count += 1;
      }
    }
    column.missing = empty / static_cast<double>(cells_.rows());
    if (squares > 1e-200) column.scaling.scale = std::sqrt(count / squares);
  }

  void FitNumbers(Column& column, size_t index, bool chosen) const {
    // A stray word does not make a column of numbers one of ids: it is reported as a fault.
    std::vector<NumberProfile::Observation> observations;
    size_t words = 0;
    for (size_t row = 0; row < cells_.rows(); row += stride_) {
      Prefetch(cells_(std::min(row + 8 * stride_, cells_.rows() - 1), index).data());
      const std::string_view cell = cells_(row, index);
      const std::optional<float> label = labels_[row];
      if (IsMissing(cell) || !label) continue;
      const std::optional<double> value =
          IsSmallInteger(cell) ? ShortCell(cell).integer() : ParsePaddedNumber(cell);
      if (!chosen && (LooksLikeCode(cell) || (!value && ++words > kJudgedRecords / 100))) return;
      if (value && std::isfinite(*value)) observations.push_back({*value, *label});
    }
    if (words > std::max<size_t>(observations.size() / 100, observations.size() >= 10 ? 1 : 0))
      return;

    const size_t ranges =
        std::clamp<size_t>(static_cast<size_t>(std::sqrt(cells_.rows())) / 6, 4, 32);
    const NumberProfile profile(observations);
    if (!chosen) column.kind = profile.GuessKind(column.name);
    if (column.has_number()) column.scaling = profile.FitScaling();
    if (column.kind == ColumnKind::kNumeric) column.edges = profile.Edges(ranges);
  }

  const Cells& cells_;
  size_t stride_;
  std::vector<std::optional<float>> labels_;
};

// feat_values gives the values of the list feat_ids.
void PairLists(std::vector<Column>& columns) {
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].kind != ColumnKind::kList || !StemOfValues(columns[i].name)) continue;
    const auto ids = std::ranges::find_if(columns, [&](const Column& other) {
      return other.kind == ColumnKind::kList && !other.values &&
             StemOfIds(other.name) == StemOfValues(columns[i].name);
    });
    if (ids == columns.end()) continue;
    ids->values = i;
    columns[i].kind = ColumnKind::kValues;
  }
}

}  // namespace

std::optional<uint64_t> CountIfSmall(RecordReader& reader, const Schema& schema) {
  const size_t count = reader.Peek(schema.WindowRecords()).records.size();
  const bool is_all = count < schema.WindowRecords() && !reader.is_paused();
  return is_all ? std::optional(count) : std::nullopt;
}

Detection Detect(RecordReader& reader, const ColumnOptions& options) {
  ColumnNames names = FindColumns(reader, options);
  const std::string file = reader.Peek(1).records.front().file->name;
  Kinds kinds = ChosenKinds(names, options, file);
  FindLists(reader, names, kinds);

  Detection detection;
  Schema& schema = detection.schema;
  schema = {.from_header = names.from_header,
            .format = names.format,
            .keep_names = !options.no_names,
            .list_items = MeanListItems(reader, names)};
  for (size_t i = 0; i < kinds.size(); ++i) {
    schema.columns.push_back({.name = names.names[i],
                              .kind = kinds[i].value_or(ColumnKind::kCategorical),
                              .separator = names.shapes[i].separator});
  }
  PairLists(schema.columns);
  detection.records = CountIfSmall(reader, schema);

  Sample sample(reader, schema.WindowRecords(), names);
  const size_t label = schema.LabelColumn();
  std::vector<std::string_view> labels(sample.cells.rows());
  for (size_t row = 0; row < labels.size(); ++row) labels[row] = sample.cells(row, label);
  schema.target = DetectTarget(labels, sample.list.records, options);

  const Judge judge(sample, schema.target, label);
  for (size_t i = 0; i < kinds.size(); ++i) judge.Fit(schema.columns[i], i, kinds[i].has_value());
  const std::optional<size_t> weight = schema.FindKind(ColumnKind::kWeight);
  detection.priors =
      judge.Priors(schema.target, weight, weight ? schema.columns[*weight].scaling.scale : 1);

  ApplyChoices(options, schema);
  if (schema.Fields().empty()) throw InputError("{}: no column is left to learn from", file);
  reader.SetColumns(schema.Names());
  detection.leading = std::move(sample.list);
  return detection;
}

}  // namespace rowmill
