#include "checkpoint/warm_start/pretrained_ids.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/sorting.h"
#include "base/text.h"

namespace rowmill::checkpoint {

void PretrainedIds::Add(std::string_view id) {
  if (first_id_.empty()) first_id_ = id;
  keys_.emplace_back(table::IdOf(id).key, 0);
  ++readings_[0].vectors;
  const size_t colon = id.find(':');
  if (colon == id.npos || colon == 0) return;
  const auto [entry, is_new] =
      reading_of_type_.try_emplace(std::string(id.substr(0, colon)), readings_.size());
  if (is_new) readings_.push_back({entry->first});
  keys_.emplace_back(table::IdOf(id.substr(colon + 1)).key, entry->second);
  ++readings_[entry->second].vectors;
}

// Counts among the first pieces of the input, and reads on only while nothing has matched.
void PretrainedIds::CountMatches(const TrainingIds& training_ids, const Reading* only) {
  constexpr size_t kCountedPieces = 64;
  SortDistinct(keys_);
  std::unordered_set<table::Key> seen;
  size_t pieces = 0;
  bool has_match = false;
  training_ids([&](const table::KeyList& list) {
    ThrowIfInterrupted();
    if (++pieces > kCountedPieces) seen.clear();
    for (size_t i = 0; i < list.keys.size(); ++i) {
      const table::Key key = list.keys[i];
      if (key == table::kMissingKey || !seen.insert(key).second) continue;
      if (training_id_count_++ == 0)
        first_training_id_ = table::TextOf({key, list.names.empty() ? "" : list.names[i]});
      for (auto at = std::ranges::lower_bound(keys_, std::pair(key, 0U));
           at != keys_.end() && at->first == key; ++at) {
        const uint32_t reading = at->second;
        ++readings_[reading].matches;
        has_match |= only == nullptr || reading == 0 || only == &readings_[reading];
      }
    }
    saw_all_ = pieces < kCountedPieces;
    return saw_all_ || !has_match;
  });
}

const PretrainedIds::Reading* PretrainedIds::FindReading(
    FunctionRef<bool(const std::string&)> is_wanted) const {
  const auto found =
      std::ranges::find_if(readings_.begin() + 1, readings_.end(), is_wanted, &Reading::type);
  return found == readings_.end() ? nullptr : &*found;
}

// Where no name tells the type. Users and items are often both numbered from 0, so a type that is
// not the only one to match must have nearly the same ids as the input.
const PretrainedIds::Reading& PretrainedIds::ChooseReading() const {
  if (readings_[0].matches != 0) return readings_[0];
  std::vector<const Reading*> matching;
  std::vector<const Reading*> alike;
  std::vector<std::string> types;
  for (const Reading& reading : readings_) {
    if (reading.matches == 0) continue;
    matching.push_back(&reading);
    types.push_back(reading.type);
    if (reading.matches * 5 >= std::max(reading.vectors, training_id_count_) * 4)
      alike.push_back(&reading);
  }
  if (matching.size() <= 1) return matching.empty() ? readings_[0] : *matching[0];
  if (alike.size() == 1) return *alike[0];
  throw InputError("{}: the ids of {} could be of the types {}. {}", path_, Subject(),
                   Printable(Join(types, " or "), 300),
                   column_.empty() ? "Keep one type in the file"
                                   : fmt::format("Say which, as in --pretrained {}:{}={}",
                                                 Printable(column_), Printable(types[0]), path_));
}

std::string PretrainedIds::Subject() const {
  return column_.empty() ? "the graph" : fmt::format("the column '{}'", Printable(column_));
}

std::string PretrainedIds::ChoosePrefix(const TrainingIds& training_ids, const std::string& type) {
  const std::string name = data::FoldName(column_);
  const Reading* named = FindReading([&](const std::string& other) {
    return type.empty() ? name == data::FoldName(other) || name == data::FoldName(other) + "id"
                        : other == type;
  });
  if (named == nullptr && !type.empty()) {
    throw InputError("{}: no id is of the type '{}'. The first is '{}'", path_, Printable(type),
                     Printable(first_id_));
  }
  CountMatches(training_ids, named);
  // The input may write its ids as TYPE:ID too.
  if (named != nullptr && type.empty() && readings_[0].matches > named->matches) named = nullptr;
  const Reading& reading = named != nullptr ? *named : ChooseReading();
  if (reading.matches == 0 && training_id_count_ != 0) {
    throw InputError(
        "{}: none of its ids, such as '{}', is an id of {}, such as '{}'. Write them alike, or "
        "leave out --pretrained",
        path_, Printable(first_id_), Subject(), Printable(first_training_id_));
  }
  const std::string share = fmt::format(
      "{} of {} {} ids of {} have a vector{}", FormatCount(reading.matches),
      saw_all_ ? "the" : "the first", FormatCount(training_id_count_), Subject(),
      reading.type.empty() ? "" : fmt::format(" of the type '{}'", Printable(reading.type)));
  if (reading.matches * 2 < training_id_count_) {
    log::Warning("{}: only {}. The others start at random", path_, share);
  } else {
    log::Info("{}: {}", path_, share);
  }
  return reading.type.empty() ? "" : reading.type + ':';
}

}  // namespace rowmill::checkpoint
