#include "data/detect/rare_values.h"

#include <utility>

#include "data/cells/values.h"
#include "data/schema/target.h"

namespace rowmill::data {

bool IsBlankCell(std::string_view cell) { return IsMissingNumber(cell) || ParseNumber(cell) == 0; }

void RareValues::SeekClasses(size_t label, std::set<std::string> known) {
  label_ = label;
  classes_ = std::move(known);
}

void RareValues::Sift(std::vector<Record> records, StoredRecords& out) {
  thread_local Cells cells;
  thread_local TextArena arena;
  if (records.empty() || !seeks_any()) return;
  arena.Clear();
  try {
    SplitGoodRecords(records, columns_, cells, arena);
  } catch (const BadRecord&) {
    return;  // They are reported when they are trained on.
  }
  for (size_t row = 0; row < records.size(); ++row) {
    // One class too many is enough to refuse them.
    bool is_rare = label_ && classes_.size() <= Target::kMaxClasses &&
                   !IsMissing(cells(row, *label_)) &&
                   classes_.insert(CanonicalLabel(cells(row, *label_))).second;
    for (Wanted& wanted : wanted_) {
      if (wanted.left == 0 || IsBlankCell(cells(row, wanted.column))) continue;
      --wanted.left;
      is_rare = true;
    }
    if (is_rare) out.Add(records[row]);
  }
  std::erase_if(wanted_, [](const Wanted& wanted) { return wanted.left == 0; });
}

}  // namespace rowmill::data
