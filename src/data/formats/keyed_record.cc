#include "data/formats/keyed_record.h"

#include <algorithm>

#include "base/text.h"
#include "data/cells/typed_cell.h"
#include "data/columnar/packed_row.h"
#include "data/source/file_layout.h"
#include "data/text/byte_stream.h"

namespace rowmill::data {

void KeyedRecord::Parse(const Record& record, TextArena& arena) {
  record_ = &record;
  Clear();
  const Format format = record.file->format;
  if (format == Format::kJsonLines) return ParseJsonLine(record, arena, *this);
  if (format == Format::kTfRecord) return ParseTfExample(record, arena, *this);
  if (format == Format::kColumnar) return ParsePackedRow(record, *this);
  ParseSparseText(record, arena, *this);
}

bool KeyedRecord::ParseIfGood(const Record& record, TextArena& arena) try {
  arena.Clear();
  Parse(record, arena);
  return true;
} catch (const BadRecord&) {
  return false;
}

Item Item::Joined(std::string_view id, std::string_view value, TextArena& arena) {
  const std::string_view both = arena.Copy(std::string(id) + ':' + std::string(value));
  return Of(both.substr(0, id.size()), value.size());
}

void KeyedRecord::WriteOutTypedCells(TextArena& arena) {
  if (record_->file->format != Format::kColumnar) return;
  for (Item& item : std::span(items_).first(item_count_))
    item = Item::Joined(TextOfCell(item.text()), TextOfCell(item.value()), arena);
}

void RefuseManyItems(const Record& record) {
  throw BadRecord(record, fmt::format("the record has more than {} values, which is the limit",
                                      FormatCount(kMaxItems)));
}

void KeyedRecord::Grow() {
  if (capacity_ == kMaxItems) RefuseManyItems(*record_);
  const size_t capacity = std::max<size_t>(capacity_ * 2, 64);
  items_.resize(capacity);
  groups_.resize(capacity);
  capacity_ = capacity;
}

void RequireText(const Record& record) {
  // The top bit is set by a zero byte and by any above 127. This form is vectorised.
  unsigned char unusual = 0;
  for (const unsigned char byte : record.text) unusual |= byte | (byte - 1);
  if (unusual < 0x80) return;
  if (record.text.find('\0') != std::string_view::npos)
    throw BadRecord(record,
                    "this is not a text file, or it is damaged: the line holds a zero byte");
  if (!IsUtf8(record.text)) throw BadRecord(record, kNotUtf8);
}

std::string TextOfBytes(std::string_view bytes) {
  if (bytes.find('\0') == bytes.npos && IsUtf8(bytes)) return std::string(bytes);
  std::string hex = "0x";
  for (const unsigned char byte : bytes) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace rowmill::data
