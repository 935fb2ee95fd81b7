#include "data/detect/column_checks.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <numeric>
#include <unordered_set>

#include "base/random.h"
#include "base/text.h"
#include "data/batch/encoder.h"
#include "data/cells/cells.h"
#include "data/cells/values.h"
#include "table/keys/deduplicator.h"

namespace rowmill::data {
namespace {

constexpr double kLeakError = 0.03;

// Compares each example's label with that of a similar example.
class LabelJudge {
 public:
  LabelJudge(ConstMatrix labels, Task task) : labels_(labels), task_(task) {
    for (size_t row = 1; row < labels_.rows; ++row) by_chance_ += Distance(row - 1, row);
  }

  // Values that occur once count as one value, so that a column shows up if merely having a value
  // is what tells.
  double ErrorByValue(const Buffer<uint32_t>& positions, size_t distinct) const {
    std::vector<uint32_t> counts(distinct);
    for (const uint32_t position : positions) ++counts[position];
    std::vector<size_t> last(distinct + 1, SIZE_MAX);
    double error = 0;
    for (size_t row = 0; row < positions.size(); ++row) {
      size_t& before = last[counts[positions[row]] == 1 ? distinct : positions[row]];
      if (before != SIZE_MAX) error += Distance(before, row);
      before = row;
    }
    // The first example of each value had nothing to be compared with, so it is not counted.
    const auto firsts = last.size() - static_cast<size_t>(std::ranges::count(last, SIZE_MAX));
    return Relative(error, labels_.rows - firsts);
  }

  double ErrorByOrder(ConstMatrix numbers) const {
    std::vector<size_t> order(numbers.rows);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t row) { return numbers[row][0]; });
    double error = 0;
    for (size_t i = 1; i < order.size(); ++i) error += Distance(order[i - 1], order[i]);
    return Relative(error, order.size() - 1);
  }

 private:
  double Distance(size_t a, size_t b) const {
    // A missing label counts as 0.
    const auto label = [&](size_t row) {
      return std::isnan(labels_[row][0]) ? 0 : labels_[row][0];
    };
    const double difference = label(a) - label(b);
    return task_ == Task::kRegression ? difference * difference : difference != 0 ? 1 : 0;
  }

  // As a share of the error that as many random pairs make.
  double Relative(double error, size_t pairs) const {
    constexpr double kLeastEvidence = 12;
    const double expected =
        by_chance_ * static_cast<double>(pairs) / static_cast<double>(labels_.rows);
    return expected >= kLeastEvidence ? error / expected : 1;
  }

  ConstMatrix labels_;
  Task task_;
  double by_chance_ = 0;
};

// A number with a sign, a currency or a unit that the reader does not know: (7.5), $12 or 3.5 kg.
bool IsDressedNumber(std::string_view text) {
  constexpr size_t kLongestAffix = 4;
  const size_t first = text.find_first_of("0123456789");
  const size_t last = text.find_last_of("0123456789");
  if (first > kLongestAffix || text.size() - last - 1 > kLongestAffix) return false;
  const std::string_view number = text.substr(first, last + 1 - first);
  const bool is_decimal = std::ranges::count(number, '.') + std::ranges::count(number, ',') == 1;
  const bool has_unit =
      text.substr(last + 1).starts_with(' ') || text.ends_with('%') || text.starts_with('$');
  return number.find_first_not_of("0123456789.,") == text.npos && (is_decimal || has_unit);
}

// A value that kept a column of quantities from being read as one.
std::optional<std::string_view> Spoiler(const table::KeyList& values) {
  constexpr size_t kLooked = 256;
  const size_t count = std::min(values.names.size(), kLooked);
  std::optional<std::string_view> spoiler;
  size_t quantities = 0;
  size_t others = 0;
  for (size_t i = 0; i < count; ++i) {
    const std::string_view text = values.names[i];
    if (text.empty()) continue;
    ++(IsDressedNumber(text) ? quantities : others);
    if (!spoiler && !ParseNumber(text)) spoiler = text;
  }
  return quantities > 2 * others + 1 ? spoiler : std::nullopt;
}

bool IsDateWithYearLast(std::string_view text) {
  constexpr std::array kFormats = {"%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y",
                                   "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"};
  const std::string whole(text);
  return std::ranges::any_of(kFormats, [&](const char* format) {
    std::tm parts{};  // Its years count from 1900.
    return strptime(whole.c_str(), format, &parts) != nullptr && parts.tm_year >= 0 &&
           parts.tm_year < 300;
  });
}

// A value of a column of dates that cannot be read as times.
std::optional<std::string_view> UnreadDate(const table::KeyList& values) {
  constexpr size_t kLooked = 32;
  std::optional<std::string_view> date;
  for (size_t i = 0; i < std::min(values.names.size(), kLooked); ++i) {
    if (values.names[i].empty()) continue;
    if (!IsDateWithYearLast(values.names[i])) return std::nullopt;
    date = date.value_or(values.names[i]);
  }
  return date;
}

// Without letter case, a final full stop, or the differences between Unicode's ways to write a
// Latin letter.
std::string Loosely(std::string_view text) {
  std::string loose;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](size_t ahead) {
      return i + ahead < text.size() ? static_cast<unsigned char>(text[i + ahead]) : 0;
    };
    if (byte(0) == 0xc3 || (byte(0) == 0xcc && !loose.empty())) {
      // An accented letter, or an accent that follows its letter.
      if (byte(0) == 0xcc) loose.pop_back();
      loose += '?';
      i += 1;
    } else if (byte(0) == 0xef && (byte(1) == 0xbc || byte(1) == 0xbd)) {
      loose += static_cast<char>(' ' + (byte(1) & 1) * 64 + (byte(2) & 63));  // Full width.
      i += 2;
    } else {
      loose += text[i];
    }
  }
  if (loose.ends_with('.')) loose.pop_back();
  return Lower(loose);
}

// Among more values, two spellings of one word may be chance.
constexpr size_t kMostSpellings = 256;
constexpr size_t kShortestWord = 3;

std::optional<std::pair<std::string_view, std::string_view>> Twins(const table::KeyList& values) {
  if (values.names.size() > kMostSpellings) return std::nullopt;
  TextMap<std::string_view> seen;
  for (const std::string_view text : values.names) {
    if (text.size() < kShortestWord) continue;
    const auto [first, is_new] = seen.emplace(Loosely(text), text);
    if (!is_new) return std::pair(first->second, text);
  }
  return std::nullopt;
}

// Evenly spread, then shuffled, so that a file that is sorted by its label misleads no check.
std::vector<Record> Subsample(const std::vector<Record>& records, size_t most) {
  std::vector<Record> some;
  for (size_t i = 0; i < records.size(); i += DivideUp(records.size(), most))
    some.push_back(records[i]);
  Random(0, Purpose::kShuffle).Shuffle(std::span(some));
  return some;
}

// A subsample would miss the twins of values that occur a few times each.
bool IsUniqueInSample(const Detection& detection, size_t column) {
  if (detection.schema.columns[column].is_list()) return false;
  Cells cells(Cells::kAsText);
  TextArena arena;
  cells.Split(detection.sample.records, ColumnMap(detection.schema.Names()), arena);
  std::unordered_set<table::Key> seen;
  for (size_t row = 0; row < cells.rows(); ++row) seen.insert(table::IdOf(cells(row, column)).key);
  return seen.size() * 1000 >= cells.rows() * 999;
}

}  // namespace

bool GivesClassAway(std::span<const table::Key> values, std::span<const float> numbers,
                    std::span<const float> classes) {
  const LabelJudge judge({classes.data(), classes.size(), 1}, Task::kMulticlass);
  Buffer<uint32_t> positions(values.size());
  Buffer<table::Key> distinct;
  table::Deduplicator().Run(values, positions.data(), distinct);
  return judge.ErrorByValue(positions, distinct.size()) <= kLeakError ||
         (!numbers.empty() &&
          judge.ErrorByOrder({numbers.data(), numbers.size(), 1}) <= kLeakError);
}

std::vector<ColumnSummary> SummariseColumns(const Detection& detection) {
  constexpr size_t kSamples = 3;
  const ColumnMap columns(detection.schema.Names());
  Cells cells(Cells::kAsText);
  TextArena arena;
  cells.Split(detection.sample.records, columns, arena);

  std::vector<ColumnSummary> summaries(columns.size());
  for (size_t column = 0; column < columns.size(); ++column) {
    ColumnSummary& summary = summaries[column];
    const CellRules& rules = detection.schema.columns[column].rules;
    std::unordered_set<table::Key> seen;
    const auto see = [&](std::string_view text) {
      if (seen.insert(table::IdOf(text).key).second && summary.samples.size() < kSamples)
        summary.samples.emplace_back(text);
    };
    for (size_t row = 0; row < cells.rows(); ++row) {
      const bool is_list = columns.shape(column).is_list;
      if (is_list ? cells.lists(column)[row].empty() : rules.missing.Has(cells(row, column))) {
        summary.missing += 1;
      } else if (is_list) {
        for (const Item& item : cells.lists(column)[row]) see(item.text());
      } else {
        see(cells(row, column));
      }
    }
    summary.missing /= static_cast<double>(cells.rows());
    summary.distinct = seen.size();
  }
  return summaries;
}

std::vector<std::string> ColumnWarnings(const Detection& detection) {
  constexpr size_t kCheckedRecords = 8192;
  constexpr size_t kFewestUnique = 50;
  // Each column is judged alone, by its values as they were written.
  Schema schema = detection.schema.WithoutCounts();
  schema.keep_names = true;
  schema.time.reset();
  std::erase_if(schema.columns, [](const Column& c) { return c.is_derived(); });
  for (Column& column : schema.columns) {
    column.shares.reset();
    column.query.reset();
    if (column.kind == ColumnKind::kTime) column.kind = ColumnKind::kCategorical;
  }
  Batch batch;
  Encoder(schema, true).EncodeSkippingBad(Subsample(detection.originals, kCheckedRecords), batch);
  std::vector<LabelJudge> judges;
  for (size_t label = 0; label < schema.targets.size(); ++label)
    judges.emplace_back(batch.labels.view().Cols(label, 1), schema.targets[label].task);
  const std::vector<size_t> numbers = schema.NumberColumns();

  std::vector<std::string> warnings;
  for (const auto& [index, table] : schema.Fields()) {
    const Column& column = schema.columns[index];
    const FieldIds& ids = batch.fields[table];
    const table::KeyList& values = batch.tables[table];
    if (ids.positions.size() != batch.examples) continue;
    const auto warn = [&](const std::string& text) {
      warnings.push_back(fmt::format("column '{}' {}", Printable(column.name), text));
    };
    const auto leaks = [&, place = std::ranges::lower_bound(numbers, index) -
                                   numbers.begin()](const LabelJudge& judge) {
      const double error = judge.ErrorByValue(ids.positions, values.keys.size());
      // Sorting is slow, and ranges show first whether it could find anything.
      const bool sorts = column.kind == ColumnKind::kBoth || (column.has_number() && error < 0.5);
      return error <= kLeakError || (sorts && judge.ErrorByOrder(batch.dense_features.view().Cols(
                                                  static_cast<size_t>(place), 1)) <= kLeakError);
    };
    if (std::ranges::any_of(judges, leaks)) {
      warn(std::string(kLeakWarning));
    } else if (detection.schema.columns[index].kind == ColumnKind::kTime) {
      continue;  // The model gets its hour and weekday, so how it is spelt does not matter.
    } else if (const auto date = column.has_ids() ? UnreadDate(values) : std::nullopt) {
      warn(fmt::format(
          "looks like dates, but is read as ids, since '{}' does not start with its year. "
          "Write dates as 2024-01-31 for the model to learn from the hour and the weekday",
          Printable(*date)));
    } else if (const auto spoiler = column.has_ids() ? Spoiler(values) : std::nullopt) {
      warn(fmt::format("looks like numbers, but is read as ids, since '{}' is not a plain number",
                       Printable(*spoiler)));
    } else if (const auto twins = Twins(values)) {
      warn(fmt::format("has both '{}' and '{}', which count as different ids",
                       Printable(twins->first), Printable(twins->second)));
    } else if (column.has_ids() && batch.examples >= kFewestUnique &&
               values.keys.size() * 1000 >= batch.examples * 999 &&
               IsUniqueInSample(detection, index)) {
      warn(fmt::format(
          "is unique to each row{}, so it can be memorised but not learnt from. Leave it out with "
          "--ignore",
          detection.records ? ""
                            : " of a sample of " + FormatCount(detection.sample.records.size())));
    }
  }
  return warnings;
}

std::optional<std::string> SpellingWarning(const Column& column, const table::KeyList& values,
                                           ConstMatrix rows) {
  if (values.names.size() > kMostSpellings) return std::nullopt;
  TextMap<std::string_view> learnt;
  std::vector<std::string_view> unknown;
  for (size_t i = 0; i < values.names.size(); ++i) {
    const std::string_view text = values.names[i];
    if (text.size() < kShortestWord) continue;
    const bool has_row = std::any_of(rows[i], rows[i + 1], [](float w) { return w != 0; });
    if (has_row) {
      learnt.emplace(Loosely(text), text);
    } else {
      unknown.push_back(text);
    }
  }
  for (const std::string_view text : unknown) {
    const auto twin = learnt.find(Loosely(text));
    if (twin == learnt.end() && text.find('\xcc') == text.npos) continue;
    return fmt::format("column '{}' has '{}', which the model has not learnt. {}",
                       Printable(column.name), Printable(text),
                       twin != learnt.end()
                           ? fmt::format("It knows '{}'", Printable(twin->second))
                           : "Its accents are separate characters, which is another id");
  }
  return std::nullopt;
}

}  // namespace rowmill::data
