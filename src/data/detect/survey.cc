#include "data/detect/survey.h"

#include <algorithm>
#include <list>
#include <set>

#include "base/text.h"
#include "data/cells/values.h"
#include "data/formats/keyed_record.h"
#include "data/source/file_layout.h"

namespace rowmill::data {
namespace {

// What the records hold under one name.
struct Seen {
  // An id that comes with values.
  struct Measure {
    size_t count = 0;
    std::set<std::string, std::less<>> values;  // The first few.
  };
  static constexpr size_t kVaried = 5;

  std::string name;
  bool is_array = false;
  bool is_optional = false;
  bool all_numbers = true;
  bool has_fractions = false;
  size_t shortest = SIZE_MAX;  // Of those that are not empty.
  size_t longest = 0;
  size_t in_record = 0;
  size_t records = 0;
  TextMap<Measure> measures;

  void Add(const Item& item) {
    constexpr size_t kMostMeasures = 1 << 16;
    ++in_record;
    if (all_numbers && !ShortCell(item.text()).is_integer()) {
      all_numbers = ParseNumber(item.text()).has_value();
      has_fractions |= item.text().find_first_of(".eE") != std::string_view::npos;
    }
    if (item.value_size == 0 || measures.size() == kMostMeasures) return;
    auto found = measures.find(item.text());
    if (found == measures.end()) {
      if (item.value() == "1") return;
      found = measures.emplace(item.text(), Measure()).first;
    }
    ++found->second.count;
    if (found->second.values.size() < kVaried) found->second.values.emplace(item.value());
  }

  void EndRecord() {
    if (in_record == 0) return;
    shortest = std::min(shortest, in_record);
    longest = std::max(longest, in_record);
    in_record = 0;
    ++records;
  }

  // The common ids whose values vary, as age does in "age:37". If more than `most` vary, they
  // are weights of ids, as word counts are.
  std::vector<std::string> Quantities(size_t all_records, size_t most) const {
    std::vector<std::string> ids;
    size_t varied = 0;
    for (const auto& [id, measure] : measures) {
      if (measure.values.size() < kVaried) continue;
      if (++varied > most) return {};
      if (measure.count * 50 >= all_records) ids.push_back(id);
    }
    std::ranges::sort(ids, {}, [](const std::string& id) { return std::pair(id.size(), id); });
    return ids;
  }
};

// Calls visit(parsed) for each well-formed record. Returns how many there are.
template <class Visit>
size_t ForEachGoodRecord(std::span<const Record> records, const Visit& visit) {
  KeyedRecord parsed;
  TextArena arena;
  size_t good = 0;
  for (const Record& record : records) {
    if (!parsed.ParseIfGood(record, arena)) continue;
    parsed.WriteOutTypedCells(arena);
    visit(parsed);
    ++good;
  }
  if (good == 0) parsed.Parse(records.front(), arena);  // Throws.
  return good;
}

void AddColumns(const Seen& seen, size_t records, bool is_list, ColumnNames& columns) {
  const bool is_sparse = IsSparseText(columns.format);
  const bool is_reals = seen.all_numbers && seen.has_fractions && seen.measures.empty() &&
                        !(is_sparse && seen.is_array);
  if (is_reals && !is_list && seen.longest > 1 && seen.shortest == seen.longest) {
    for (size_t i = 0; i < seen.longest; ++i) columns.Add(fmt::format("{}[{}]", seen.name, i));
    return;
  }
  // Paddle's slots of integers are lists of ids, however short they happen to be.
  const bool is_slot = columns.format >= Format::kPaddle && is_sparse && !is_reals;
  columns.Add(seen.name, {.is_list = seen.is_array || seen.longest > 1 || is_slot,
                          .is_optional = seen.is_optional});
  // In libffm a quantity has a field to itself.
  const size_t most = columns.format == Format::kLibffm ? 1 : 256;
  for (const std::string& id : seen.Quantities(records, most)) columns.Add(seen.name + ':' + id);
}

}  // namespace

ColumnNames SurveyColumns(std::span<const Record> records, std::span<const std::string> lists) {
  const FileLayout& file = *records.front().file;
  std::list<Seen> all;
  TextMap<std::list<Seen>::iterator> by_name;
  std::vector<Seen*> in_record;
  const auto require_few = [&](size_t columns) {
    if (columns <= kMaxColumns) return;
    throw InputError(
        "{}: more than {} columns, which is the limit. Write ids as values, not as keys", file.name,
        FormatCount(kMaxColumns));
  };
  const size_t count = ForEachGoodRecord(records, [&](const KeyedRecord& parsed) {
    // A new name goes after the one before it, so that omitted keys do not disturb the order.
    auto next = all.begin();
    for (size_t i = 0; i < parsed.size(); ++i) {
      auto found = by_name.find(parsed[i].name);
      if (found == by_name.end()) {
        require_few(all.size() + 1);
        found =
            by_name.emplace(parsed[i].name, all.insert(next, {std::string(parsed[i].name)})).first;
      }
      Seen& seen = *found->second;
      next = std::next(found->second);
      seen.is_array |= parsed[i].is_array;
      for (const Item& item : parsed.ItemsOf(i)) seen.Add(item);
      in_record.push_back(&seen);
    }
    for (Seen* seen : in_record) seen->EndRecord();
    in_record.clear();
  });
  // Every example would get a row for each of these columns.
  constexpr size_t kManyKeys = 1000;
  const auto lone = std::ranges::count(all, 1U, &Seen::records);
  if (count > 1 && static_cast<size_t>(lone) > std::max(kManyKeys, all.size() / 2)) {
    throw InputError(
        "{}: {} of its keys occur in only one record each. Write ids as values, not as keys",
        file.name, FormatCount(static_cast<uint64_t>(lone)));
  }
  // The order of a TFRecord's map is an accident.
  if (file.format == Format::kTfRecord)
    all.sort([](const Seen& a, const Seen& b) { return a.name < b.name; });

  for (size_t i = 0; i < file.columns.names.size(); ++i) {
    const auto found = by_name.find(file.columns.names[i]);
    if (found != by_name.end()) found->second->is_optional = file.columns.shapes[i].is_optional;
  }
  ColumnNames columns{.format = file.format};
  for (const Seen& seen : all) {
    const auto gives_ids = [&](const Seen& other) {
      return other.longest > 1 && StemOfIds(other.name) == StemOfValues(seen.name);
    };
    const bool is_list =
        std::ranges::count(lists, seen.name) != 0 ||
        (seen.longest > 1 && StemOfValues(seen.name) && std::ranges::any_of(all, gives_ids));
    AddColumns(seen, count, is_list, columns);
    require_few(columns.names.size());
    columns.from_header |= !std::ranges::all_of(seen.name, IsDigit);
  }
  if (columns.names.empty())
    throw BadRecord(records.front(), "neither this record nor those after it hold a value");
  return columns;
}

RecordSize MeanSize(std::span<const Record> records) {
  RecordSize all;
  const size_t count = ForEachGoodRecord(records, [&](const KeyedRecord& parsed) {
    for (size_t i = 0; i < parsed.size(); ++i) {
      all.values += parsed.ItemsOf(i).size();
      for (const Item& item : parsed.ItemsOf(i)) all.long_bytes += LongBytes(item.text());
    }
  });
  return {.values = all.values / count + 1, .long_bytes = all.long_bytes / count};
}

}  // namespace rowmill::data
