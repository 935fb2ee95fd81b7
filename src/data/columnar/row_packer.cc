#include "data/columnar/row_packer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "data/cells/spellings.h"
#include "data/columnar/packed_row.h"
#include "data/schema/column_names.h"
#include "kernels/scan.h"

namespace rowmill::data {
namespace {

bool IsMapOfNumbers(const ArrowType& type) {
  if (type.kind != ArrowType::kMap) return false;
  const std::vector<ArrowType>& pair = type.children[0].children;
  const ArrowType::Kind value = pair[1].kind;
  return !pair[0].is_nested() && value >= ArrowType::kSigned && value <= ArrowType::kDecimal &&
         pair[1].cell_type == TypedCell::kInteger;
}

void ListBelow(const ArrowType& type, PackedColumn column,
               FunctionRef<bool(const std::string&)> is_known, std::vector<PackedColumn>& out) {
  if (IsMapOfNumbers(type) && !is_known(column.name + '.' + type.children[0].children[0].name)) {
    column.form = PackedColumn::kPairs;
  } else if (type.is_spark_vector() && !is_known(column.name + ".values")) {
    column.form = PackedColumn::kVector;
  } else if (type.kind == ArrowType::kStruct) {
    for (size_t i = 0; i < type.children.size(); ++i) {
      PackedColumn inner = column;
      inner.name += '.' + type.children[i].name;
      inner.path.push_back(i);
      ListBelow(type.children[i], std::move(inner), is_known, out);
    }
    return;
  } else if (type.is_nested()) {
    column.form = PackedColumn::kList;
    return ListBelow(type.children[0], std::move(column), is_known, out);
  }
  out.push_back(std::move(column));
}

// Appends an item of a list: what `append_id` and `append_value` append, after their sizes.
template <class AppendId, class AppendItsValue>
void AppendItem(std::string& out, const AppendId& append_id, const AppendItsValue& append_value) {
  const size_t start = out.size();
  std::array<uint32_t, 2> sizes{};
  AppendValue(sizes, out);
  append_id();
  sizes[0] = static_cast<uint32_t>(out.size() - start - sizeof sizes);
  out += ':';
  append_value();
  sizes[1] = static_cast<uint32_t>(out.size() - start - sizeof sizes - sizes[0] - 1);
  std::memcpy(&out[start], sizes.data(), sizeof sizes);
}

// A pair whose value is null counts as absent.
template <class AppendId>
void AppendPair(const AppendId& append_id, const ArrowValues& values, int64_t index,
                std::string& out) {
  const size_t start = out.size();
  AppendItem(out, append_id, [&] { values.AppendCell(index, out); });
  if (LoadBytes<uint32_t>(&out[start + sizeof(uint32_t)]) == 0) out.resize(start);
}

void AppendPairs(const ArrowValues& map, int64_t index, std::string& out) {
  const ArrowValues pairs = map.Child(0);
  for (int64_t item = map.FirstItem(index); item < map.FirstItem(index + 1); ++item) {
    const int64_t at = pairs.IndexInChildren(item);
    AppendPair([&] { pairs.Child(0).AppendCell(at, out); }, pairs.Child(1), at, out);
  }
}

// A dense vector has no indices. Its zeros are left out, as they would be if it were sparse.
void AppendVector(const ArrowValues& vector, int64_t index, std::string& out) {
  const ArrowValues indices = vector.Child(2);
  const ArrowValues values = vector.Child(3);
  const int64_t at = vector.IndexInChildren(index);
  const auto size_of = [&](const ArrowValues& list) {
    return list.IsNull(at) ? 0 : list.FirstItem(at + 1) - list.FirstItem(at);
  };
  std::string number;
  for (int64_t i = 0; i < size_of(values); ++i) {
    const int64_t item = values.FirstItem(at) + i;
    number.clear();
    values.Child(0).AppendCell(item, number);
    if (IsTyped(number) && TypedCell::Of(number).value == 0) continue;
    const auto append_index = [&] {
      if (i < size_of(indices)) return indices.Child(0).AppendCell(indices.FirstItem(at) + i, out);
      TypedCell{TypedCell::kInteger, i}.AppendTo(out);
    };
    AppendPair(append_index, values.Child(0), item, out);
  }
}

// Follows `path` down from a value, and appends what it leads to.
void AppendBelow(const ArrowValues& values, int64_t index, std::span<const size_t> path,
                 PackedColumn::Form form, std::string& out) {
  const ArrowType& type = values.type();
  if (!type.is_nested() && form == PackedColumn::kCell) return values.AppendCell(index, out);
  // A null keeps its place in a list, which may be a vector.
  if (!type.is_nested())
    return AppendItem(
        out, [&] { values.AppendCell(index, out); }, [] {});
  if (values.IsNull(index)) return;
  if (path.empty() && form == PackedColumn::kPairs && type.kind == ArrowType::kMap)
    return AppendPairs(values, index, out);
  if (path.empty() && type.kind == ArrowType::kStruct) return AppendVector(values, index, out);
  if (type.kind == ArrowType::kStruct) {
    return AppendBelow(values.Child(path[0]), values.IndexInChildren(index), path.subspan(1), form,
                       out);
  }
  for (int64_t item = values.FirstItem(index); item < values.FirstItem(index + 1); ++item)
    AppendBelow(values.Child(0), item, path, form, out);
}

// Whether a text of this size, in a word, is printable ASCII with no space at either end.
bool IsPlainWord(uint64_t word, size_t size) {
  const uint64_t filled = size == 8 ? word : word | kEachByte * 'a' << 8 * size;
  return (((filled - kEachByte * '!') | filled) & kEachByte * 0x80) == 0;
}

}  // namespace

void ListPackedColumns(const ArrowType& field, FunctionRef<bool(const std::string&)> is_known,
                       std::vector<PackedColumn>& out) {
  ListBelow(field, {.name = field.name, .field = field.name}, is_known, out);
}

RowPacker::RowPacker(ArrowType table, const std::vector<PackedColumn>& columns)
    : table_(std::move(table)), columns_(columns) {
  // Fields that share a name are taken in turn.
  TextMap<std::vector<size_t>> fields;
  for (size_t i = table_.children.size(); i-- > 0;) fields[table_.children[i].name].push_back(i);
  for (size_t place = 0; place < columns.size(); ++place) {
    const auto found = fields.find(columns[place].field);
    if (found == fields.end() || columns[place].constant) continue;
    std::vector<size_t>& same = found->second;
    sources_.push_back({.column = &columns[place], .place = place, .field = same.back()});
    if (same.size() > 1 && columns[place].path.empty()) same.pop_back();
  }
}

void RowPacker::Pack(const ArrowArray& batch, int64_t first, size_t count, RecordChunk& chunk) {
  const size_t width = columns_.size();
  heads_.clear();
  heads_.resize(count * width * sizeof(uint64_t) + kernels::kScanPadding);
  words_ = reinterpret_cast<uint64_t*>(heads_.data());
  if (sources_.size() != width) std::fill_n(words_, count * width, 0);
  tails_.clear();
  entries_.clear();

  const ArrowValues table(table_, batch);
  first = table.IndexInChildren(first);
  for (const Source& source : sources_) {
    const ArrowValues values = table.Child(source.field);
    if (!PackPlain(values, first, count, source.place)) PackAny(source, values, first, count);
  }
  for (size_t place = 0; place < width; ++place) {
    const std::optional<std::string>& constant = columns_[place].constant;
    for (size_t row = 0; constant && row < count; ++row) {
      tails_ += *constant;
      Place(row, place, tails_.size() - constant->size(), false);
    }
  }
  Assemble(count, chunk);
}

bool RowPacker::PackPlain(const ArrowValues& values, int64_t first, size_t count, size_t place) {
  // word_at(index, word) says whether the value fits its word. It is called for nulls too, so that
  // there is no branch on them, which could not be predicted.
  const auto pack = [&](const auto& word_at) {
    const size_t width = columns_.size();
    const ArrowArray& array = values.array();
    const char* const valid = array.null_count != 0 ? values.Bytes(0) : nullptr;
    const auto first_bit = static_cast<size_t>(array.offset + first);
    uint64_t* out = words_ + place;
    for (size_t row = 0; row < count; ++row, out += width) {
      const size_t bit = first_bit + row;
      const uint64_t is_valid = valid == nullptr ? 1 : valid[bit / 8] >> bit % 8 & 1;
      uint64_t word = 0;
      const bool fits = word_at(row, word);
      *out = word & -is_valid;
      if (fits) [[likely]]
        continue;
      const size_t begin = tails_.size();
      values.AppendCell(first + static_cast<int64_t>(row), tails_);
      Place(row, place, begin, false);
    }
    return true;
  };
  const ArrowType& type = values.type();
  const auto pack_numbers = [&]<class T>(T /*type*/) {
    const char* const numbers = values.Bytes(1) + (values.array().offset + first) * sizeof(T);
    return pack([numbers](size_t row, uint64_t& word) {
      const auto number = LoadBytes<T>(numbers + row * sizeof(T));
      TypedCell cell;
      if constexpr (std::is_integral_v<T>) {
        cell = {TypedCell::kInteger, number};
      } else if (std::isnan(number)) {
        return true;
      } else {
        cell = CellOfFloat(number);
      }
      word = cell.word();
      return cell.is_short();
    });
  };
  const auto pack_texts = [&]<class Offset>(Offset /*type*/) {
    const char* const offsets = values.Bytes(1) + (values.array().offset + first) * sizeof(Offset);
    const char* const text = values.Bytes(2);
    const int64_t text_end = values.Integer(values.array().length);
    return pack([=](size_t row, uint64_t& word) {
      const int64_t begin = LoadBytes<Offset>(offsets + row * sizeof(Offset));
      const auto size =
          static_cast<size_t>(LoadBytes<Offset>(offsets + (row + 1) * sizeof(Offset)) - begin);
      if (size > 8 || begin + 8 > text_end) return false;
      word = WordOfCell({text + begin, size});
      return IsPlainWord(word, size);
    });
  };

  if (type.kind == ArrowType::kBytes)
    return type.width == 4 ? pack_texts(int32_t{}) : pack_texts(int64_t{});
  if (type.width < 4 || type.cell_type != TypedCell::kInteger) return false;
  if (type.kind == ArrowType::kSigned)
    return type.width == 4 ? pack_numbers(int32_t{}) : pack_numbers(int64_t{});
  if (type.kind == ArrowType::kFloat)
    return type.width == 4 ? pack_numbers(float{}) : pack_numbers(double{});
  return false;
}

void RowPacker::PackAny(const Source& source, const ArrowValues& values, int64_t first,
                        size_t count) {
  const PackedColumn& column = *source.column;
  for (size_t row = 0; row < count; ++row) {
    const size_t begin = tails_.size();
    AppendBelow(values, first + static_cast<int64_t>(row), column.path, column.form, tails_);
    Place(row, source.place, begin, column.form != PackedColumn::kCell);
  }
}

void RowPacker::Place(size_t row, size_t place, size_t begin, bool is_list) {
  uint64_t& word = words_[row * columns_.size() + place];
  const size_t size = tails_.size() - begin;
  if (size == 0 || (size <= sizeof word && !is_list)) {
    word = 0;
    tails_.copy(reinterpret_cast<char*>(&word), size, begin);
    tails_.resize(begin);
    return;
  }
  word = is_list ? kPackedList : kPackedCell;
  entries_.push_back({.row = static_cast<uint32_t>(row),
                      .place = static_cast<uint32_t>(place),
                      .begin = begin,
                      .end = tails_.size()});
}

void RowPacker::Assemble(size_t count, RecordChunk& chunk) {
  const size_t head_bytes = columns_.size() * sizeof(uint64_t);
  chunk.records.resize(count);
  if (entries_.empty()) {
    chunk.bytes.swap(heads_);
    for (size_t row = 0; row < count; ++row)
      chunk.records[row].text = {chunk.bytes.data() + row * head_bytes, head_bytes};
    return;
  }

  std::vector<size_t> sizes(count, head_bytes);
  for (const TailEntry& entry : entries_)
    sizes[entry.row] += sizeof(uint32_t) + entry.end - entry.begin;
  chunk.bytes.clear();
  chunk.bytes.resize(heads_.size() + tails_.size() + entries_.size() * sizeof(uint32_t));
  char* next = chunk.bytes.data();
  std::vector<char*> rows(count);
  for (size_t row = 0; row < count; ++row) {
    rows[row] = std::exchange(next, next + sizes[row]);
    std::copy_n(heads_.data() + row * head_bytes, head_bytes, rows[row]);
    chunk.records[row].text = {rows[row], std::exchange(sizes[row], head_bytes)};
  }
  for (const TailEntry& entry : entries_) {
    char* const row = rows[entry.row];
    const auto offset = static_cast<uint32_t>(sizes[entry.row]);
    const auto size = static_cast<uint32_t>(entry.end - entry.begin);
    std::memcpy(row + entry.place * sizeof(uint64_t) + sizeof offset, &offset, sizeof offset);
    std::memcpy(row + offset, &size, sizeof size);
    tails_.copy(row + offset + sizeof size, size, entry.begin);
    sizes[entry.row] += sizeof size + size;
  }
}

}  // namespace rowmill::data
