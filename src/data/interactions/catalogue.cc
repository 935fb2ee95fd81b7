#include "data/interactions/catalogue.h"

#include <algorithm>

namespace rowmill::data {
namespace {

template <class T>
bool HasLists(const Lists<T>& lists, size_t count) {
  return lists.size() == count && std::ranges::is_sorted(lists.ends) &&
         lists.start(count) == lists.values.size();
}

bool AreValid(const Entities& entities) {
  const size_t count = entities.keys.size();
  return count != 0 && count < UINT32_MAX && std::ranges::is_sorted(entities.keys) &&
         HasLists(entities.names, count) && HasLists(entities.features, count);
}

}  // namespace

std::optional<uint32_t> Entities::Find(table::Key key) const {
  const auto found = std::ranges::lower_bound(keys, key);
  if (found == keys.end() || *found != key) return std::nullopt;
  return static_cast<uint32_t>(found - keys.begin());
}

std::vector<uint32_t> Histories::CountItems(size_t count) const {
  std::vector<uint32_t> counts(count);
  for (const uint32_t item : items.values) ++counts[item];
  return counts;
}

bool Catalogue::IsValid() const {
  const size_t events = histories.events();
  return AreValid(users) && AreValid(items) && HasLists(histories.items, users.size()) &&
         events != 0 && std::ranges::max(histories.items.values) < items.size() &&
         histories.is_new.size() == events &&
         (histories.times.empty() || histories.times.size() == events) &&
         (histories.weights.empty() || histories.weights.size() == events);
}

}  // namespace rowmill::data
