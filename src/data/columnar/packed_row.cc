#include "data/columnar/packed_row.h"

#include "data/formats/keyed_record.h"
#include "data/source/file_layout.h"

namespace rowmill::data {

void ParsePackedRow(const Record& record, KeyedRecord& out) {
  const FileLayout& file = *record.file;
  for (size_t column = 0; column < file.columns.names.size(); ++column) {
    const std::string_view cell = PackedCell(record.text.data(), column);
    const bool is_list =
        LoadBytes<uint16_t>(&record.text[column * sizeof(uint64_t)]) == kPackedList;
    // A string's buffer is never under eight bytes.
    out.Open(file.columns.names[column], file.columns.shapes[column].is_list);
    if (!is_list && !cell.empty()) out.Add(Item::Of(cell));
    for (ByteReader items(is_list ? cell : ""); !items.done();) {
      const auto size = items.Value<uint32_t>();
      const auto value_size = items.Value<uint32_t>();
      out.Add({.start = items.Take(size + 1 + value_size).data(),
               .size = size,
               .value_size = value_size});
    }
  }
}

}  // namespace rowmill::data
