#include "data/cells/item_lists.h"

#include <algorithm>

#include "base/text.h"
#include "data/cells/typed_cell.h"
#include "data/cells/values.h"

namespace rowmill::data {

void ItemLists::AddText(const Record& record, std::string_view text, char separator) {
  // Stored models have learnt <NA> as a list of one missing id, and not as an empty list.
  if (IsMissing(text) && !EqualsIgnoringCase(text, "<NA>")) return;
  if (IsTyped(text)) return Add(Item::Of(text));
  const bool bracketed = IsBracketed(text);
  if (bracketed) text = text.substr(1, text.size() - 2);
  if (bracketed || separator == 0) separator = bracketed && text.find(',') != text.npos ? ',' : ' ';
  for (size_t count = 0; !(text = Trim(text)).empty(); ++count) {
    if (count == kMaxItems) {
      throw BadRecord(record, fmt::format("a list has more than {} values, which is the limit",
                                          FormatCount(kMaxItems)));
    }
    const bool opens = bracketed && (text[0] == '\'' || text[0] == '"');
    const size_t close = opens ? text.find(text[0], 1) : text.npos;
    const size_t end = std::min(text.find(separator, close == text.npos ? 0 : close), text.size());
    const std::string_view word =
        Trim(close == text.npos ? text.substr(0, end) : text.substr(1, close - 1));
    text.remove_prefix(std::min(end + 1, text.size()));
    const size_t colon = bracketed ? word.npos : word.rfind(':');
    if (colon != word.npos && ParseNumber(word.substr(colon + 1))) {
      Add(Item::Of(word.substr(0, colon), word.size() - colon - 1));
    } else if (!word.empty()) {
      Add(Item::Of(word));
    }
  }
}

}  // namespace rowmill::data
