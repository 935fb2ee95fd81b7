#include "data/detect.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "base/math.h"
#include "base/text.h"
#include "data/cells.h"
#include "data/number_profile.h"
#include "data/record_source.h"
#include "data/values.h"

namespace rowmill {
namespace {

// Kinds are judged from at most so many records, spread evenly over the leading ones.
constexpr size_t kJudgedRecords = 16384;

size_t ColumnNamed(const ColumnNames& columns, std::string_view flag, std::string_view name) {
  if (const auto found = columns.Find(name)) return *found;
  throw InputError("--{}: there is no column '{}'. The {} columns are: {}", flag, Printable(name),
                   columns.names.size(), Printable(Join(columns.names, ", "), 400));
}

// Names, positions and ranges such as 2-14 or I1-I13.
std::vector<size_t> ColumnsNamed(const ColumnNames& columns, std::string_view flag,
                                 const std::vector<std::string>& names) {
  std::vector<size_t> found;
  for (const std::string& name : names) {
    const std::vector<std::string_view> ends = Split(name, '-');
    const auto first = columns.Find(ends.front());
    const auto last = columns.Find(ends.back());
    if (!columns.Find(name) && ends.size() == 2 && first && last && *first <= *last) {
      for (size_t i = *first; i <= *last; ++i) found.push_back(i);
    } else {
      found.push_back(ColumnNamed(columns, flag, name));
    }
  }
  return found;
}

size_t FindLabel(const ColumnNames& columns, const std::string& label, const std::string& file) {
  if (!label.empty()) return ColumnNamed(columns, "label", label);
  if (!columns.from_header) return 0;
  for (const char* name : {"label", "click"}) {
    if (const auto found = columns.Find(name)) return *found;
  }
  throw InputError(
      "{}: no column is named 'label' or 'click', so name the one to predict with --label. The "
      "columns are: {}",
      file, Printable(Join(columns.names, ", "), 400));
}

// The kinds that the user has settled.
std::vector<std::optional<ColumnKind>> ChosenKinds(const ColumnNames& columns, size_t label,
                                                   const ColumnOptions& options) {
  std::vector<std::optional<ColumnKind>> kinds(columns.names.size());
  kinds[label] = ColumnKind::kLabel;
  const auto choose = [&](std::string_view flag, const std::vector<std::string>& names,
                          ColumnKind kind) {
    for (const size_t column : ColumnsNamed(columns, flag, names)) {
      std::optional<ColumnKind>& chosen = kinds[column];
      if (chosen == ColumnKind::kNumeric && kind == ColumnKind::kCategorical) {
        chosen = ColumnKind::kBoth;
      } else if (!chosen || chosen == kind) {
        chosen = kind;
      } else {
        throw InputError("--{} names column '{}', which is already {}", flag,
                         Printable(columns.names[column]),
                         column == label ? "the label" : NameOf(*chosen));
      }
    }
  };
  choose("numeric", options.numeric, ColumnKind::kNumeric);
  choose("categorical", options.categorical, ColumnKind::kCategorical);
  choose("ignore", options.ignore, ColumnKind::kIgnored);
  return kinds;
}

// Leaves the cells of the well-formed records in `cells`, and drops the others.
void SplitGoodRecords(std::vector<Record>& records, size_t columns, Cells& cells,
                      TextArena& arena) {
  try {
    return cells.Split(records, columns, arena);
  } catch (const BadRecord&) {
    const auto is_bad = [&](const Record& record) {
      try {
        arena.Clear();
        cells.Split({&record, 1}, columns, arena);
        return false;
      } catch (const BadRecord&) {
        return true;
      }
    };
    if (std::ranges::all_of(records, is_bad)) cells.Split(records, columns, arena);  // Throws.
    std::erase_if(records, is_bad);
  }
  cells.Split(records, columns, arena);
}

LabelWords ChooseLabelWords(const std::vector<Record>& records, const Cells& cells, size_t column,
                            const std::string& positive) {
  struct Word {
    std::string text;
    size_t count = 0;
    size_t first_row = 0;
  };
  std::map<std::string_view, Word> spellings;
  for (size_t row = 0; row < cells.rows(); ++row) {
    const std::string_view cell = cells(row, column);
    if (!IsMissing(cell)) ++spellings.try_emplace(cell, Word{.first_row = row}).first->second.count;
  }
  std::map<std::string, Word> merged;
  for (const auto& [cell, spelling] : spellings) {
    const std::string text = CanonicalLabel(cell);
    merged.try_emplace(text, Word{text, 0, spelling.first_row}).first->second.count +=
        spelling.count;
  }
  std::vector<Word> words;  // Commonest first.
  for (const auto& [text, word] : merged) words.push_back(word);
  std::ranges::stable_sort(words, std::greater(), &Word::count);

  if (!positive.empty()) {
    const std::string wanted = CanonicalLabel(positive);
    if (words.size() > 1 && !merged.contains(wanted)) {
      throw InputError("--positive is '{}', but the labels are '{}' and '{}'", Printable(positive),
                       Printable(words[0].text), Printable(words[1].text));
    }
    std::erase_if(words, [&](const Word& word) { return word.text == wanted; });
    return {wanted, words.empty() ? "" : words[0].text};
  }
  if (merged.contains("0") && merged.contains("-1") && merged.contains("1")) {
    // Three classes must not pass for two.
    return {"1", merged["0"].count >= merged["-1"].count ? "0" : "-1"};
  }
  const auto is_usual = [](const Word& word) { return LabelWords().Parse(word.text); };
  const bool has_both = std::ranges::count(words, 1.0F, is_usual) != 0 &&
                        std::ranges::count(words, 0.0F, is_usual) != 0;
  if (has_both || words.empty() || (words.size() == 1 && is_usual(words[0]))) return {};
  if (words.size() == 1) {
    throw BadRecord(records[words[0].first_row],
                    fmt::format("the first {} labels are all '{}'. Shuffle the input, or name the "
                                "positive label with --positive",
                                FormatCount(words[0].count), Printable(words[0].text)));
  }
  return {words[1].text, words[0].text};
}

// Hex digests and zero-padded codes are ids, even where they happen to read as numbers.
bool LooksLikeCode(std::string_view cell) {
  const bool padded = cell.size() > 2 && cell[0] == '0' && std::ranges::all_of(cell, IsDigit);
  const bool hex = cell.size() >= 6 && !std::ranges::all_of(cell, IsDigit) &&
                   std::ranges::all_of(cell, [](unsigned char c) { return std::isxdigit(c) != 0; });
  return padded || hex;
}

Column DetectColumn(std::string name, std::optional<ColumnKind> chosen, const Cells& cells,
                    size_t index, const std::vector<std::optional<float>>& labels) {
  Column column{std::move(name), chosen.value_or(ColumnKind::kCategorical)};
  if (chosen && !column.has_number()) return column;

  // A stray word does not make a column of numbers one of ids: it is reported as a fault.
  const size_t stride = DivideUp(cells.rows(), kJudgedRecords);
  std::vector<NumberProfile::Observation> observations;
  size_t words = 0;
  for (size_t row = 0; row < cells.rows(); row += stride) {
    const std::string_view cell = cells(row, index);
    if (IsMissing(cell) || !labels[row]) continue;
    const std::optional<double> value = ParseNumber(cell);
    if (!chosen && (LooksLikeCode(cell) || (!value && ++words > kJudgedRecords / 100)))
      return column;
    if (value && std::isfinite(*value)) observations.push_back({*value, *labels[row]});
  }
  if (words > std::max<size_t>(observations.size() / 100, observations.size() >= 10 ? 1 : 0))
    return column;

  const size_t ranges = std::clamp<size_t>(static_cast<size_t>(std::sqrt(cells.rows())) / 6, 4, 32);
  const NumberProfile profile(std::move(observations));
  if (!chosen) column.kind = profile.GuessKind(column.name);
  if (column.has_number()) column.scaling = profile.FitScaling();
  if (column.kind == ColumnKind::kNumeric) column.edges = profile.Edges(ranges);
  return column;
}

}  // namespace

std::optional<uint64_t> CountIfSmall(RecordReader& reader) {
  reader.Peek(1);
  const size_t window = WindowRecords(reader.columns().names.size());
  const size_t count = reader.Peek(window).records.size();
  return count < window ? std::optional(count) : std::nullopt;
}

Detection Detect(RecordReader& reader, const ColumnOptions& options) {
  Detection detection{.records = CountIfSmall(reader)};
  const ColumnNames& names = reader.columns();
  RecordList leading = reader.Peek(WindowRecords(names.names.size()));
  const std::string file = leading.records[0].file->name;
  if (names.names.size() == 1) {
    throw InputError(
        "{}:{}: found one column. Columns are separated by tabs, commas, semicolons or bars", file,
        leading.records[0].line);
  }
  const size_t label = FindLabel(names, options.label, file);
  const std::vector<std::optional<ColumnKind>> chosen = ChosenKinds(names, label, options);

  Cells cells;
  TextArena arena;
  SplitGoodRecords(leading.records, names.names.size(), cells, arena);
  Schema& schema = detection.schema;
  schema.from_header = names.from_header;
  schema.keep_names = !options.no_names;
  schema.label_words = ChooseLabelWords(leading.records, cells, label, options.positive);

  std::vector<std::optional<float>> labels(cells.rows());
  double positives = 0;
  double labelled = 0;
  for (size_t row = 0; row < cells.rows(); row += DivideUp(cells.rows(), kJudgedRecords)) {
    labels[row] = schema.label_words.Parse(cells(row, label));
    positives += labels[row].value_or(0);
    labelled += labels[row] ? 1 : 0;
  }
  detection.positive_rate = (positives + 1) / (labelled + 2);

  for (size_t i = 0; i < names.names.size(); ++i) {
    schema.columns.push_back(DetectColumn(names.names[i], chosen[i], cells, i, labels));
  }
  if (schema.FieldColumns().empty()) throw InputError("{}: no column is left to learn from", file);
  return detection;
}

}  // namespace rowmill
