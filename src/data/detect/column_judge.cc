#include "data/detect/column_judge.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/math.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "data/detect/number_profile.h"
#include "data/detect/rare_values.h"

namespace rowmill::data {
namespace {

constexpr size_t kJudgedRecords = 20'000;

bool IsAllDigits(std::string_view cell) { return std::ranges::all_of(cell, IsDigit); }

// Hex digests are ids, even where they happen to read as numbers, as 12e456 does.
bool LooksLikeHex(std::string_view cell) {
  return cell.size() >= 6 && !IsAllDigits(cell) &&
         std::ranges::all_of(cell, [](unsigned char c) { return std::isxdigit(c) != 0; });
}

bool IsZeroPadded(std::string_view cell) {
  return cell.size() > 1 && cell[0] == '0' && IsAllDigits(cell);
}

// "[18,25]" may be a range, so brackets make a list only as Python and JSON write one, or where the
// number of items varies.
bool HoldsBracketedLists(const Cells& sample, size_t column) {
  bool is_list = false;
  std::set<ptrdiff_t> commas;
  for (size_t row = 0; row < sample.rows(); ++row) {
    const std::string_view cell = sample(row, column);
    if (IsMissing(cell)) continue;
    if (!IsBracketed(cell)) return false;
    commas.insert(std::ranges::count(cell, ','));
    is_list |= cell == "[]" || cell.find(", ") != cell.npos || cell.find("\",") != cell.npos;
  }
  return is_list || commas.size() > 1 || (!commas.empty() && *commas.begin() > 1);
}

// Comedy|Romance is a list. US|CA|94016 is one id: it always has as many parts, each in its place.
bool HoldsBarredLists(const Cells& sample, size_t column) {
  const auto has_bar = [&](size_t row) {
    return sample(row, column).find('|') != std::string_view::npos;
  };
  size_t with_bars = 0;
  for (size_t row = 0; row < sample.rows(); ++row) with_bars += has_bar(row) ? 1 : 0;
  if (with_bars == 0 || with_bars < sample.rows() / 1000) return false;

  struct Seen {
    std::string_view cell;
    size_t place;
  };
  std::unordered_map<std::string_view, Seen> first;
  std::set<size_t> lengths;
  bool recurs = false;
  bool moves = false;
  for (size_t row = 0; row < sample.rows(); ++row) {
    const std::string_view cell = sample(row, column);
    if (IsMissing(cell)) continue;
    const std::vector<std::string_view> items = Split(cell, '|');
    lengths.insert(items.size());
    for (size_t place = 0; place < items.size(); ++place) {
      const Seen& seen = first.try_emplace(Trim(items[place]), Seen{cell, place}).first->second;
      recurs |= seen.cell != cell;
      moves |= seen.place != place && !IsAllDigits(items[place]);
    }
  }
  return lengths.size() > 1 ? recurs : moves;
}

bool HasOneSpellingEach(std::span<const std::string_view> cells) {
  std::unordered_map<float, std::string_view> spellings;
  return std::ranges::all_of(cells, [&](std::string_view cell) {
    const auto number = static_cast<float>(ParseNumber(cell).value_or(NAN));
    return std::isnan(number) || spellings.emplace(number, cell).first->second == cell;
  });
}

bool IsNamedLikeTime(const std::string& name) {
  const std::string word = LastWordOf(name);
  const std::string folded = FoldName(name);
  return folded.find("time") != folded.npos || folded.find("date") != folded.npos ||
         folded.find("epoch") != folded.npos || word == "ts" || word == "at" || word == "t";
}

}  // namespace

std::optional<char> ListSeparator(const Cells& sample, size_t column, bool chosen) {
  constexpr std::string_view kSeparators = "|;,^ ";
  if (!chosen && !HoldsBracketedLists(sample, column) && !HoldsBarredLists(sample, column))
    return std::nullopt;
  size_t best = kSeparators.size() - 1;
  for (size_t row = 0; row < sample.rows(); ++row)
    best = std::min(best, kSeparators.find_first_of(sample(row, column)));
  return kSeparators[best];
}

bool CountsRows(const Cells& sample, std::span<const Record> records, size_t column,
                const std::string& name) {
  constexpr size_t kFewestRows = 10;
  // pandas leaves its index without a name, or calls it this when it reads it back. After a filter
  // or a sort it no longer counts, but is still unique.
  const bool is_index = name.starts_with("Unnamed: ") || (column == 0 && name == "1");
  // A column such as user_id names things, also where they happen to come in order.
  const bool names_things = IsNamedLikeId(name) && !EqualsIgnoringCase(name, "id");
  if (!is_index && (sample.rows() < kFewestRows || names_things)) return false;
  std::vector<uint32_t> values;
  size_t steps = 0;
  for (size_t row = 0; row < sample.rows(); ++row) {
    if (!IsSmallInteger(sample(row, column))) return false;
    values.push_back(ShortCell(sample(row, column)).integer());
    steps +=
        row != 0 && values[row] - values[row - 1] == records[row].number - records[row - 1].number;
  }
  // Each file of several may start again.
  const bool starts_at_top = values[0] <= records[0].number + 1;
  if (starts_at_top && steps * 10 >= (values.size() - 1) * 9 && values.size() > 1) return true;
  std::ranges::sort(values);
  return is_index && records[0].file->columns.from_header &&
         std::ranges::adjacent_find(values) == values.end();
}

ColumnJudge::ColumnJudge(const Cells& sample, std::vector<size_t> rows, uint64_t records,
                         const Schema& schema, std::vector<std::string> missing)
    : cells_(sample),
      rows_(std::move(rows)),
      records_(records),
      missing_(std::move(missing)),
      labels_(sample.rows()) {
  for (const size_t row : rows_) {
    labels_[row] = schema.target().Parse(sample(row, schema.target().column));
    // The example may have one of the other labels.
    if (schema.targets.size() > 1) labels_[row] = labels_[row].value_or(0);
  }
  // Not at a fixed stride, which might follow a period in the input.
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (ScaleTo(Mix(i), rows_.size()) < kJudgedRecords) some_rows_.push_back(rows_[i]);
  }
}

std::span<const size_t> ColumnJudge::RowsFor(size_t index) const {
  constexpr size_t kEnoughValues = 64;
  size_t values = 0;
  for (const size_t row : some_rows_) {
    if (!IsBlankCell(cells_(row, index)) && ++values == kEnoughValues) return some_rows_;
  }
  return rows_;
}

void ColumnJudge::Fit(Column& column, size_t index, bool chosen, bool may_be_time) const {
  column.rules.missing = MissingWords::AmongNumbers(missing_);
  if (column.kind == ColumnKind::kList) return FitList(column, index);
  if (column.kind == ColumnKind::kValues) return;
  if (!chosen && may_be_time && HoldsTimes(column, index)) column.kind = ColumnKind::kTime;
  if (column.kind == ColumnKind::kWeight) {
    double sum = 0;
    for (const size_t row : rows_) sum += WeightAt(column, row, index);
    column.scaling.scale = sum > 1 / kMaxWeight ? static_cast<double>(rows_.size()) / sum : 1;
  }
  if (column.has_number() || (!chosen && column.kind != ColumnKind::kTime))
    FitNumbers(column, index, chosen);
  if (column.kind == ColumnKind::kCategorical) {
    std::vector<std::string_view> cells;
    for (const size_t row : RowsFor(index)) cells.push_back(cells_(row, index));
    FitIds(cells, column.rules);
  }
  column.missing = MissingShare(column, index);
}

double ColumnJudge::MissingShare(const Column& column, size_t index) const {
  constexpr size_t kEnoughRows = 1024;
  const size_t stride = DivideUp(rows_.size(), kEnoughRows);
  size_t missing = 0;
  for (size_t i = 0; i < rows_.size(); i += stride)
    missing += column.rules.missing.Has(cells_(rows_[i], index));
  return static_cast<double>(missing) / static_cast<double>(DivideUp(rows_.size(), stride));
}

double ColumnJudge::WeightAt(const Column& column, size_t row, size_t index) const {
  const double weight = column.rules.NumberOf(cells_(row, index)).value_or(1);
  return weight >= 0 && weight <= kMaxWeight ? weight : 1;
}

// Ten-digit ids lie in the range of epoch seconds too, but they repeat, and in no order.
bool ColumnJudge::HoldsTimes(const Column& column, size_t index) const {
  std::vector<double> counts;
  size_t dates = 0;
  size_t others = 0;
  for (const size_t row : RowsFor(index)) {
    const std::string_view cell = cells_(row, index);
    if (column.rules.missing.Has(cell)) continue;
    const std::optional<double> number = ParseNumber(cell);
    if (number && IsRecentEpoch(*number)) {
      counts.push_back(*number);
    } else if (ParseDate(cell)) {
      ++dates;
    } else if (number != 0 || ++others > some_rows_.size() / 2) {
      return false;  // Only 0, for "never", may stand among them.
    }
  }
  if (counts.empty() || dates != 0) return dates != 0;
  if (IsNamedLikeTime(column.name)) return true;
  if (IsNamedLikeId(column.name)) return false;
  if (std::ranges::is_sorted(counts) || std::ranges::is_sorted(counts, std::greater())) return true;
  std::ranges::sort(counts);
  return (std::unique(counts.begin(), counts.end()) - counts.begin()) * 10 >=
         std::ssize(counts) * 9;
}

std::vector<TimePart> ColumnJudge::PartsOf(const Column& time, size_t index) const {
  const auto has_hour = [&](size_t row) {
    const std::string_view cell = cells_(row, index);
    return !time.rules.missing.Has(cell) && ParseTime(cell).value_or(0) % kSecondsInDay != 0;
  };
  if (std::ranges::none_of(RowsFor(index), has_hour)) return {TimePart::kWeekday, TimePart::kDay};
  return {TimePart::kHour, TimePart::kWeekday, TimePart::kDay};
}

// Values are scaled to a mean square of 1, which is what ids without values have.
void ColumnJudge::FitList(Column& column, size_t index) const {
  const ItemLists& lists = cells_.lists(column.values.value_or(index));
  std::vector<std::string_view> ids;
  double squares = 0;
  double count = 0;
  double empty = 0;
  for (const size_t row : some_rows_) {
    empty += lists[row].empty() ? 1 : 0;
    for (const Item& item : cells_.lists(index)[row]) {
      if (ids.size() < kJudgedRecords) ids.push_back(item.text());
    }
    for (const Item& item : lists[row]) {
      const double value = ParseNumber(column.values ? item.text() : item.value()).value_or(1);
      if (value == 0 || !(std::abs(value) < 1e100)) continue;
      squares += value * value;
      count += 1;
    }
  }
  FitIds(ids, column.rules);
  column.missing = empty / static_cast<double>(some_rows_.size());
  if (squares > 1e-200) column.scaling.scale = std::sqrt(count / squares);
}

void ColumnJudge::FitNumbers(Column& column, size_t index, bool chosen) const {
  // A stray word does not make a column of numbers one of ids: it is reported as a fault.
  std::vector<NumberProfile::Observation> observations;
  size_t words = 0;
  for (const size_t row : RowsFor(index)) {
    const std::string_view cell = cells_(row, index);
    const std::optional<float> label = labels_[row];
    if (column.rules.missing.Has(cell) || !label) continue;
    const std::optional<double> value =
        IsSmallInteger(cell) ? ShortCell(cell).integer() : ParsePaddedNumber(cell);
    const bool is_code = LooksLikeHex(cell) || (cell.size() > 2 && IsZeroPadded(cell));
    if (!chosen && (is_code || (!value && ++words > kJudgedRecords / 100))) return;
    if (value && std::isfinite(*value)) observations.push_back({*value, *label});
  }
  if (words > std::max<size_t>(observations.size() / 100, observations.size() >= 10 ? 1 : 0))
    return;

  // Rounding must not run the values together, as it would 1e9 + 0.1 and 1e9 + 0.2.
  if (std::ranges::any_of(observations,
                          [](auto seen) { return seen.value != std::floor(seen.value); })) {
    const auto [low, high] =
        std::ranges::minmax(observations, {}, &NumberProfile::Observation::value);
    column.rules.single_precision =
        high.value - low.value >= 1e-3 * std::max(-low.value, high.value) ||
        low.value == high.value;
    for (auto& seen : observations) seen.value = column.rules.Rounded(seen.value);
  }
  const size_t ranges = std::clamp<size_t>(static_cast<size_t>(std::sqrt(records_)) / 6, 4, 32);
  const NumberProfile profile(observations);
  if (!chosen) column.kind = profile.GuessKind(column.name);
  if (column.has_number()) column.scaling = profile.FitScaling();
  if (column.kind == ColumnKind::kNumeric) column.edges = profile.Edges(ranges);
}

void ColumnJudge::FitIds(std::span<const std::string_view> cells, CellRules& rules) const {
  const MissingWords among_numbers = MissingWords::AmongNumbers(missing_);
  size_t filled = 0;
  size_t numbers = 0;
  size_t codes = 0;
  bool has_gaps = false;
  bool has_booleans = false;
  bool has_digits = false;  // 0 or 1.
  bool has_fractions = false;
  bool has_padding = false;
  std::set<size_t> widths;
  for (const std::string_view cell : cells) {
    has_gaps |= cell.empty();
    if (among_numbers.Has(cell)) continue;
    ++filled;
    const bool is_integer = IsAllDigits(cell);
    if (is_integer && widths.size() < 2) widths.insert(cell.size());
    has_padding |= is_integer && IsZeroPadded(cell);
    has_digits |= cell == "0" || cell == "1";
    has_booleans |= EqualsIgnoringCase(cell, "true") || EqualsIgnoringCase(cell, "false");
    codes +=
        cell.size() <= 3 && std::ranges::all_of(cell, [](char c) { return c >= 'A' && c <= 'Z'; });
    rules.respells_dates |= !rules.respells_dates && ParseDate(cell);
    // Once a word has been seen, the column is not one of numbers.
    if (numbers + 1 != filled || LooksLikeHex(cell)) continue;
    const std::optional<double> number = is_integer ? 0 : ParseNumber(cell);
    numbers += number ? 1 : 0;
    has_fractions |= number && *number != std::floor(*number);
  }

  if (has_booleans)
    rules.booleans =
        has_digits ? CellRules::Booleans::kWords : CellRules::Booleans::kWordsAndDigits;
  // 007 beside 12 is not a matter of spelling, and nor is the version 1.10 beside 1.1.
  const bool is_padded = has_padding && widths.size() == 1 && *widths.begin() <= UINT8_MAX;
  rules.respells_numbers = filled != 0 && numbers == filled && has_padding == is_padded &&
                           (!has_fractions || HasOneSpellingEach(cells));
  if (rules.respells_numbers) {
    rules.digits = is_padded ? static_cast<uint32_t>(*widths.begin()) : 0;
    rules.single_precision = has_fractions;
  }
  rules.missing = rules.respells_numbers ? among_numbers : MissingWords::AmongIds(missing_);
  // NA is Namibia or North America among such codes, and where gaps show what is really missing.
  const bool is_na_a_value = codes * 10 >= filled * 9 || has_gaps;
  if (missing_.empty() && filled != 0 && !rules.respells_numbers && is_na_a_value)
    rules.missing = rules.missing.Without("NA");
}

std::vector<double> ColumnJudge::Priors(const Schema& schema, const Target& target) const {
  if (target.task == Task::kRegression) return {0};
  const std::optional<size_t> weights = schema.FindKind(ColumnKind::kWeight);
  std::vector<double> counts(std::max<size_t>(target.outputs(), 2), 1);
  double all = static_cast<double>(counts.size());
  for (const size_t row : rows_) {
    const std::optional<float> label = target.Parse(cells_(row, target.column));
    if (!label) continue;
    double weight = 1;
    if (weights) {
      const Column& column = schema.columns[*weights];
      weight = WeightAt(column, row, *weights) * column.scaling.scale;
    }
    counts[static_cast<size_t>(*label)] += weight;
    all += weight;
  }
  const double rate = counts[1] / all;
  if (target.task == Task::kBinary) return {Log(rate / (1 - rate) * target.negative_rate)};
  for (double& count : counts) count = Log(count / all);
  return counts;
}

double ColumnJudge::ShareLikeLabels(const Target& target, size_t index) const {
  const auto is_like = [&](size_t row) { return target.Parse(cells_(row, index)).has_value(); };
  return static_cast<double>(std::ranges::count_if(some_rows_, is_like)) /
         static_cast<double>(some_rows_.size());
}

}  // namespace rowmill::data
