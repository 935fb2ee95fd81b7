#include "data/interactions/catalogue_builder.h"

#include <boost/unordered/unordered_flat_map.hpp>

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "base/sorting.h"
#include "base/text.h"

namespace rowmill::data {

// Numbers users or items as they first appear, and in the end by their keys.
class CatalogueBuilder::Numbering {
 public:
  uint32_t NumberOf(table::Id id) {
    const auto [entry, is_new] = numbers_.try_emplace(id.key, static_cast<uint32_t>(keys_.size()));
    if (is_new) {
      keys_.push_back(id.key);
      names_.Append(id.name);
    }
    return entry->second;
  }

  void StartFrom(const Entities& earlier) {
    for (uint32_t i = 0; i < earlier.size(); ++i) NumberOf(earlier.IdOf(i));
    earlier_features_ = earlier.features;
  }

  void AddFeatures(table::Id id, std::span<const table::Key> features) {
    std::vector<table::Key>& own = features_[NumberOf(id)];
    own.insert(own.end(), features.begin(), features.end());
  }

  // Sets `places` to the final number of each.
  Entities Finish(std::vector<uint32_t>& places) {
    std::vector<uint32_t> order(keys_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](uint32_t i) { return keys_[i]; });
    places.resize(order.size());
    boost::unordered_flat_map<table::Key, uint32_t> holders;
    for (auto& [number, features] : features_) {
      SortDistinct(features);
      for (const table::Key feature : features) ++holders[feature];
    }
    for (const table::Key feature : earlier_features_.values) ++holders[feature];

    Entities entities;
    for (const uint32_t i : order) {
      places[i] = entities.size();
      entities.keys.push_back(keys_[i]);
      entities.names.Append(names_[i]);
      // A feature that one alone has, such as a title, would only be a second id.
      for (const table::Key feature : FeaturesOf(i)) {
        if (!features_.contains(i) || holders[feature] > 1)
          entities.features.values.push_back(feature);
      }
      entities.features.EndList();
    }
    return entities;
  }

 private:
  std::span<const table::Key> FeaturesOf(uint32_t number) const {
    if (const auto given = features_.find(number); given != features_.end()) return given->second;
    return number < earlier_features_.size() ? earlier_features_[number]
                                             : std::span<const table::Key>();
  }

  boost::unordered_flat_map<table::Key, uint32_t> numbers_;
  std::vector<table::Key> keys_;
  Lists<char> names_;
  Lists<table::Key> earlier_features_;
  boost::unordered_flat_map<uint32_t, std::vector<table::Key>> features_;
};

CatalogueBuilder::CatalogueBuilder(bool has_times)
    : has_times_(has_times),
      users_(std::make_unique<Numbering>()),
      items_(std::make_unique<Numbering>()) {}

CatalogueBuilder::~CatalogueBuilder() = default;

void CatalogueBuilder::StartFrom(const Catalogue& earlier) {
  users_->StartFrom(earlier.users);
  items_->StartFrom(earlier.items);
  const Histories& histories = earlier.histories;
  has_weights_ = !histories.weights.empty();
  for (uint32_t user = 0; user < histories.items.size(); ++user) {
    for (uint64_t at = histories.items.start(user); at < histories.items.ends[user]; ++at) {
      events_.push_back({.user = user,
                         .item = histories.items.values[at],
                         .time = histories.times.empty() ? 0 : histories.times[at],
                         .weight = histories.WeightOf(at),
                         .is_old = true});
    }
  }
}

void CatalogueBuilder::Add(const EventText& event) {
  constexpr uint64_t kMostEvents = 4'000'000'000;
  if (events_.size() == kMostEvents)
    throw InputError("a recommender holds at most {} events", FormatCount(kMostEvents));
  events_.push_back({.user = users_->NumberOf(event.user),
                     .item = items_->NumberOf(event.item),
                     .time = has_times_ ? event.time : 0,
                     .weight = event.weight,
                     .is_given = true});
  ++added_events_;
  has_weights_ |= event.weight != 1;
  for (const uint64_t value :
       {event.user.key, event.item.key, std::bit_cast<uint64_t>(events_.back().time),
        uint64_t{std::bit_cast<uint32_t>(event.weight)}}) {
    Absorb(value);
  }
}

void CatalogueBuilder::AddFeatures(Side side, table::Id id, std::span<const table::Key> features) {
  (side == Side::kUsers ? users_ : items_)->AddFeatures(id, features);
  Absorb(id.key);
  for (const table::Key feature : features) Absorb(feature);
}

std::span<CatalogueBuilder::Event> CatalogueBuilder::Tidy(std::span<Event> events) const {
  // Events of one time keep the order of the input, so their repeats are found by another order.
  std::vector<uint32_t> order(events.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](uint32_t i) { return std::tuple(events[i].item, events[i].time, i); });
  constexpr uint32_t kMerged = UINT32_MAX;
  for (size_t first = 0, i = 1; i < order.size(); ++i) {
    Event& kept = events[order[first]];
    Event& next = events[order[i]];
    if (next.item != kept.item || next.time != kept.time) {
      first = i;
      continue;
    }
    kept.weight = std::max(kept.weight, next.weight);
    kept.is_given |= next.is_given;
    next.item = kMerged;
  }
  const auto end = std::remove_if(events.begin(), events.end(),
                                  [](const Event& event) { return event.item == kMerged; });
  events = events.first(static_cast<size_t>(end - events.begin()));
  has_times_ ? std::ranges::stable_sort(events, {}, &Event::time)
             : std::ranges::sort(events, {}, &Event::item);
  return events;
}

Catalogue CatalogueBuilder::Finish() && {
  Catalogue catalogue;
  std::vector<uint32_t> user_places;
  std::vector<uint32_t> item_places;
  catalogue.users = users_->Finish(user_places);
  catalogue.items = items_->Finish(item_places);

  std::vector<uint64_t> starts(user_places.size() + 1);
  for (const Event& event : events_) ++starts[user_places[event.user] + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint64_t> next = starts;
  std::vector<Event> by_user(events_.size());
  for (Event event : std::exchange(events_, {})) {
    event.item = item_places[event.item];
    by_user[next[user_places[event.user]]++] = event;
  }

  Histories& histories = catalogue.histories;
  std::vector<uint8_t> is_given;
  for (size_t user = 0; user < user_places.size(); ++user) {
    for (const Event& event :
         Tidy(std::span(by_user).subspan(starts[user], starts[user + 1] - starts[user]))) {
      histories.items.values.push_back(event.item);
      if (has_times_) histories.times.push_back(event.time);
      if (has_weights_) histories.weights.push_back(event.weight);
      histories.is_new.push_back(event.is_old ? 0 : 1);
      is_given.push_back(event.is_given ? 1 : 0);
    }
    histories.items.EndList();
  }
  if (std::ranges::count(histories.is_new, 1) == 0) histories.is_new = std::move(is_given);
  return catalogue;
}

}  // namespace rowmill::data
