#include "data/batch/pass_through.h"

#include "base/text.h"
#include "data/cells/typed_cell.h"
#include "data/cells/values.h"
#include "data/columnar/packed_row.h"
#include "data/source/file_layout.h"

namespace rowmill::data {

void PassThroughColumns::FindPlaces(const FileLayout& file) {
  places_.clear();
  for (const std::string& name : names_) {
    std::optional<size_t> place = file.columns.Find(name);
    const std::optional<size_t> known = known_.Find(name);
    if (!place && known) place = file.places.empty() ? 0 : file.places[*known];
    if (place.value_or(FileLayout::kAbsent) == FileLayout::kAbsent) {
      throw InputError("{}: there is no column '{}'. The columns are: {}", file.name,
                       Printable(name), Printable(Join(file.columns.names, ", "), 400));
    }
    places_.push_back(*place);
  }
  file_ = &file;
}

std::string PassThroughColumns::KeyedValue(const std::string& name) const {
  const std::optional<size_t> known = known_.Find(name);
  const std::string wanted = FoldName(known ? known_.names[*known] : name);
  std::string value;
  for (size_t i = 0; i < keyed_.size(); ++i) {
    if (FoldName(keyed_[i].name) != wanted) continue;
    for (const Item& item : keyed_.ItemsOf(i))
      (value += value.empty() ? "" : " ") += TextOfCell(item.text());
  }
  return value;
}

std::string PassThroughColumns::Of(const Record& record) {
  if (record.file != file_) FindPlaces(*record.file);
  std::vector<std::string> values(names_.size());
  if (file_->format == Format::kDelimited) {
    const std::vector<std::string> cells = SplitCells(record.text, file_->dialect);
    for (size_t i = 0; i < values.size(); ++i) {
      if (places_[i] < cells.size()) values[i] = cells[places_[i]];
    }
  } else if (file_->is_table()) {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = TextOfCell(PackedCell(record.text.data(), places_[i]));
  } else if (keyed_.ParseIfGood(record, arena_)) {  // The encoder reports or skips a bad one.
    for (size_t i = 0; i < values.size(); ++i) values[i] = KeyedValue(names_[i]);
  }
  for (std::string& value : values) value = EscapeTsv(value);
  return Join(values, "\t");
}

}  // namespace rowmill::data
