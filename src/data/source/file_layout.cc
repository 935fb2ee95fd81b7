#include "data/source/file_layout.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "base/math.h"
#include "base/text.h"
#include "data/formats/keyed_record.h"
#include "data/formats/tfrecord.h"
#include "data/text/byte_stream.h"
#include "data/text/table_layout.h"

namespace rowmill::data {
namespace {

constexpr size_t kSniffedRecords = 100;

void RequireNoJsonDocument(const FileStart& start) {
  const std::string_view text = Trim(start.text);
  if ((text.starts_with('[') && Trim(text.substr(1)).starts_with('{')) || text.starts_with("{\n") ||
      text.starts_with("{\r")) {
    throw InputError(
        "{}: this is one JSON {}, not JSON Lines. Write one object a line, as jq -c '{}' does",
        start.name, text[0] == '[' ? "array" : "document", text[0] == '[' ? ".[]" : ".");
  }
}

// Finds the file's own names. Returns how many of the records are well-formed.
size_t NameKeys(const std::vector<std::string_view>& records, const ColumnNames* expected,
                FileLayout& file) {
  KeyedRecord parsed;
  TextArena arena;
  TextMap<size_t> seen;
  std::map<size_t, size_t> sizes;
  size_t good = 0;
  for (const std::string_view text : records) {
    const Record record{text, &file};
    if (!parsed.ParseIfGood(record, arena)) continue;
    ++good;
    ++sizes[parsed.size()];
    for (size_t i = 0; i < parsed.size() && file.format != Format::kMultiSlot; ++i) {
      if (seen.emplace(parsed[i].name, 0).second) file.columns.Add(std::string(parsed[i].name));
    }
  }
  if (file.format == Format::kMultiSlot && good != 0) {
    const auto count_of = [](const auto& entry) { return entry.second; };
    NameSlots(std::ranges::max_element(sizes, {}, count_of)->first, expected, file);
  }
  return good;
}

std::vector<size_t> PlacesByPosition(const FileLayout& file, uint64_t line,
                                     const ColumnNames& expected) {
  const size_t cells = file.columns.names.size();
  const bool lacks_label =
      !expected.labels.empty() && cells + expected.labels.size() == expected.names.size();
  if (cells != expected.names.size() && !lacks_label) {
    throw InputError("{}:{}: found {} columns, expected {}{}", file.name, line, cells,
                     expected.names.size(),
                     expected.labels.empty()       ? ""
                     : expected.labels.size() == 1 ? ", or one fewer without the label"
                                                   : ", or as many without the labels");
  }
  std::vector<size_t> places;
  for (size_t column = 0, place = 0; column < expected.names.size(); ++column)
    places.push_back(lacks_label && std::ranges::count(expected.labels, column) != 0
                         ? FileLayout::kAbsent
                         : place++);
  return places;
}

// A file without names that is one column short is taken to lack the label. If the label is still
// there, the other columns would be read in the wrong places.
void RequireLabelToBeGone(const SniffedTable& table, const ColumnNames& expected) {
  const FileLayout& file = *table.layout;
  const size_t cells = file.columns.names.size();
  if (file.columns.from_header || !expected.is_label || cells + 1 != expected.names.size()) return;
  const size_t place = std::min(expected.labels.front(), cells - 1);
  const auto has_label = [&](const TextRow& row) {
    return place < row.size() && expected.is_label(row[place]);
  };
  if (table.rows.empty() || !std::ranges::all_of(table.rows, has_label) ||
      Power(expected.label_lookalikes, table.rows.size()) > 1e-3) {
    return;
  }
  throw InputError(
      "{}:{}: found {} columns, expected {}. Column {} holds labels, so it is another that is "
      "missing",
      file.name, file.first_line, cells, expected.names.size(), place + 1);
}

std::shared_ptr<FileLayout> SniffExamples(const FileStart& start, const Reading& reading) {
  const std::optional<ColumnNames>& expected = reading.expected;
  const SniffedTable table =
      SniffTable(start, reading.options,
                 {.expected = expected ? &*expected : nullptr, .label_name = reading.label_name});
  if (table.layout == nullptr) return nullptr;
  for (const std::string& note : table.notes) log::InfoOnce(note);
  FileLayout& file = *table.layout;
  file.dialect.keeps_empty_rows = reading.keeps_empty_rows;
  MatchColumns(expected ? *expected : file.columns, table.top_line, file);
  if (expected) RequireLabelToBeGone(table, *expected);
  if (!reading.wants) return table.layout;

  // A column goes by its own name, and by that of the expected column in its place.
  for (const std::string& name : file.columns.names) file.wanted.push_back(reading.wants(name));
  for (size_t i = 0; expected && i < file.places.size(); ++i) {
    if (file.places[i] != FileLayout::kAbsent && reading.wants(expected->names[i]))
      file.wanted[file.places[i]] = true;
  }
  if (std::ranges::count(file.wanted, false) == 0) file.wanted.clear();
  return table.layout;
}

bool HasOnlyPositions(const ColumnNames& columns) {
  return columns.format == Format::kDelimited && !columns.from_header && columns.names[0] == "1";
}

}  // namespace

LeadingRecords FileStart::FirstRecords(const Dialect& dialect, size_t most) const {
  LeadingRecords records;
  RecordSplitter splitter(text, dialect, 1, is_end);
  try {
    for (Record record; records.texts.size() < most && splitter.Next(record.text, record.line);) {
      records.texts.push_back(record.text);
      records.lines.push_back(record.line);
    }
  } catch (const DamagedStream&) {
    // The reader meets it again, and says where.
  }
  return records;
}

void NameSlots(size_t slots, const ColumnNames* expected, FileLayout& file) {
  if (expected == nullptr) {
    for (size_t i = 0; i < slots; ++i) file.columns.Add(std::to_string(i + 1));
    return;
  }
  const ColumnMap map(*expected);
  const size_t known = map.slots().size();
  if (slots != known && slots + 1 != known) {
    throw InputError("{}: found {} slots, expected {}, or one fewer without the label", file.name,
                     slots, known);
  }
  for (const ColumnMap::Slot& slot : map.slots()) {
    if (slots == known || slot.column != expected->labels.at(0)) file.columns.Add(slot.name);
  }
}

void RequireTextFile(const FileStart& start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOthers = {{
      {kParquetSignature,
       "Parquet, which is read only from a plain file, and not from a pipe or an archive"},
      {"PK\x03\x04", "a zip archive or a workbook. Unpack it, or save it as CSV"},
      {"BZh91AY&SY", "compressed with bzip2. Pipe it through bzcat into --data -"},
      {"\xfd\x37zXZ", "compressed with xz. Pipe it through xzcat into --data -"},
  }};
  for (const auto& [magic, what] : kOthers) {
    if (start.text.starts_with(magic)) throw InputError("{}: this is {}", start.name, what);
  }
  if (start.text.substr(0, 64).find('\0') != std::string_view::npos) {
    const std::string_view before = start.text.substr(0, start.text.find('\0'));
    throw InputError(
        "{}:{}: this is not a text file: it starts with '{}', and holds a zero byte. If it is "
        "UTF-16 without a byte-order mark, give --encoding utf-16le or utf-16be",
        start.name, std::ranges::count(before, '\n') + 1, Printable(start.text, 12));
  }
}

// A record may leave any key out. A column counts as absent only if, going by the training records,
// so many in a row would hardly all lack it.
void FindAbsent(const ColumnNames& expected, size_t records, FileLayout& file) {
  constexpr double kUnlikely = 1e-6;
  const ColumnMap map(expected);
  std::vector<bool> seen(map.slots().size());
  bool has_unknown = false;
  TextArena padded;
  for (const std::string& name : file.columns.names) {
    const ColumnMap::Slot* slot = map.Find(padded.Copy(name));
    if (slot != nullptr) seen[static_cast<size_t>(slot - map.slots().data())] = true;
    has_unknown |= slot == nullptr;
  }
  // Sparse text leaves zeros out. But beside an unknown key, an absent one has likely been renamed.
  const bool omits_zeros =
      IsSparseText(file.format) && file.format == expected.format && !has_unknown;
  file.places.assign(map.size(), 0);
  for (size_t i = 0; i < seen.size(); ++i) {
    const ColumnMap::Slot& slot = map.slots()[i];
    const double missing = std::max(slot.shape.missing, omits_zeros ? 0.5 : 0);
    if (!seen[i] && Power(missing, records) < kUnlikely)
      file.places[slot.column] = FileLayout::kAbsent;
  }
}

std::vector<size_t> PlacesByName(std::span<const std::string> own,
                                 std::span<const std::string> wanted) {
  TextMap<size_t> exact;
  TextMap<size_t> loose;
  for (size_t i = 0; i < own.size(); ++i) {
    exact.emplace(own[i], i);
    loose.emplace(LooseName(own[i]), i);
  }
  std::vector<size_t> places;
  for (const std::string& name : wanted) {
    if (const auto same = exact.find(name); same != exact.end()) {
      places.push_back(same->second);
    } else {
      const auto alike = loose.find(LooseName(name));
      places.push_back(alike != loose.end() ? alike->second : FileLayout::kAbsent);
    }
  }
  return places;
}

void MatchColumns(const ColumnNames& expected, uint64_t line, FileLayout& file) {
  const bool has_header = file.columns.from_header;
  if (has_header) file.places = PlacesByName(file.columns.names, expected.names);
  if (!has_header ||
      (!expected.from_header && std::ranges::count(file.places, FileLayout::kAbsent) > 1)) {
    file.places = PlacesByPosition(file, line, expected);
  }
  file.is_plain = file.format == Format::kDelimited && file.dialect.has_short_separator() &&
                  file.places.size() == file.columns.names.size() && !file.ends_with_separator &&
                  file.numbers.columns.empty();
  for (size_t i = 0; i < file.places.size(); ++i) file.is_plain &= file.places[i] == i;
}

std::shared_ptr<FileLayout> SniffLayout(const FileStart& start, const Reading& reading) {
  const ReadOptions& options = reading.options;
  const ColumnNames* expected = reading.expected ? &*reading.expected : nullptr;
  std::optional<Format> format;
  if (!options.separator.empty()) format = Format::kDelimited;
  if (!options.format.empty()) format = FormatNamed(options.format);
  if (format == Format::kColumnar) throw InputError("{}: this is not Parquet", start.name);
  if (!format && StartsWithFrame(start.text)) format = Format::kTfRecord;
  if (format != Format::kTfRecord) {
    RequireTextFile(start);
    RequireNoJsonDocument(start);
  }

  const Dialect dialect{.framing = format == Format::kTfRecord ? Dialect::kFrames : Dialect::kLines,
                        .separator = " ",
                        .line_end = start.line_end()};
  const std::vector<std::string_view> records = start.FirstRecords(dialect, kSniffedRecords).texts;
  if (!format) {
    format = SniffTextFormat(records,
                             expected != nullptr ? std::optional(expected->format) : std::nullopt);
    // These formats name their own columns, which cannot match a model whose columns have no names.
    const bool names_itself = format == Format::kVw || format == Format::kLibsvm;
    if (names_itself && expected != nullptr && HasOnlyPositions(*expected))
      format = Format::kDelimited;
  }
  if (format == Format::kDelimited) return SniffExamples(start, reading);

  auto file = std::make_shared<FileLayout>();
  file->name = start.name;
  file->format = *format;
  file->dialect = dialect;
  file->first_byte = start.offset;
  file->numbers_unnamed_features = expected == nullptr || expected->numbers_unnamed_features;
  // For a model that was trained without weights, a first word such as 1:0.5 is a feature.
  if (format == Format::kLibsvm && (expected == nullptr || expected->Find(kImportanceName))) {
    file->has_weighted_labels = HasWeightedLabels(records, [&](std::string_view word) {
      return expected == nullptr || !expected->is_label || expected->is_label(word);
    });
  }
  const size_t good = NameKeys(records, expected, *file);
  if (expected != nullptr) FindAbsent(*expected, good, *file);
  return file;
}

}  // namespace rowmill::data
