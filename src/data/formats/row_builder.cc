#include "data/formats/row_builder.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "data/source/file_layout.h"

namespace rowmill::data {

void RowBuilder::RequireLenient(const Record& record, std::string_view unknown_name) {
  const auto is_it = [&](const std::string& key) {
    return LooseName(key) == LooseName(unknown_name);
  };
  if (record.file->refuses_unknown_keys && std::ranges::none_of(record.file->tolerated_keys, is_it))
    throw BadRecord(record, fmt::format("the model has no column '{}'", Printable(unknown_name)));
}

void RowBuilder::MentionUnknown(const Record& record, std::string_view name) {
  const FileLayout& file = *record.file;
  if (file.has_unknown_key.test() || file.has_unknown_key.test_and_set() ||
      !file.mentions_unknown_keys)
    return;
  log::InfoOnce(fmt::format("{}: passing over '{}', and any other column that the model lacks",
                            file.name, Printable(name)));
}

void RowBuilder::RefuseSecondValue(const Record& record, const ColumnMap::Slot& slot) {
  throw BadRecord(
      record,
      fmt::format("'{}' has more than {} value{}. If it is a list of ids, name it in --list",
                  Printable(slot.name), slot.width, slot.width == 1 ? "" : "s"));
}

}  // namespace rowmill::data
