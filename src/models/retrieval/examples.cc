#include "models/retrieval/examples.h"

#include <algorithm>

#include "base/random.h"
#include "base/sorting.h"

namespace rowmill::models {
namespace {

// The places in one user's history of the events that may be held out.
std::vector<uint32_t> NewPlaces(const data::Histories& histories, uint32_t user) {
  std::vector<uint32_t> places;
  const uint64_t start = histories.items.start(user);
  for (uint32_t place = 0; place < histories.items[user].size(); ++place) {
    if (histories.is_new[start + place] != 0 && histories.WeightOf(start + place) > 0)
      places.push_back(place);
  }
  return places;
}

// Judging costs a product for each user and item.
size_t JudgedUsersFor(size_t items) {
  return std::clamp<size_t>(500'000'000 / items, 2'000, 25'000);
}

}  // namespace

std::vector<Example> ExamplesIn(const data::Catalogue& catalogue, const data::Histories& histories,
                                uint64_t seed) {
  const auto fresh = static_cast<uint64_t>(std::ranges::count(histories.is_new, 1));
  const uint64_t old = histories.events() - fresh;
  const Random replay(seed, Purpose::kSample, histories.events());
  std::vector<Example> examples;
  for (uint32_t user = 0; user < histories.items.size(); ++user) {
    const uint64_t start = histories.items.start(user);
    const bool skips_first = !histories.times.empty() && catalogue.users.features[user].empty();
    for (uint32_t place = skips_first ? 1 : 0; place < histories.items[user].size(); ++place) {
      const uint64_t event = start + place;
      if (histories.WeightOf(event) > 0 &&
          (histories.is_new[event] != 0 || ScaleTo(replay.At(event), old) < fresh)) {
        examples.push_back({.user = user, .place = place});
      }
    }
  }
  return examples;
}

HeldOutEvents::HeldOutEvents(const data::Catalogue& catalogue, uint64_t seed) {
  const data::Histories& all = catalogue.histories;
  const bool has_times = !all.times.empty();
  std::vector<uint32_t> judged;
  for (uint32_t user = 0; user < all.items.size(); ++user) {
    // With times, an example takes two events, and the user should keep one.
    if (all.items[user].size() > (has_times ? 2 : 1) && !NewPlaces(all, user).empty())
      judged.push_back(user);
  }
  Random(seed, Purpose::kHoldOut).Shuffle(std::span(judged));
  judged.resize(std::min(judged.size(), JudgedUsersFor(catalogue.items.size())));
  std::ranges::sort(judged);

  std::vector<bool> is_held_out(all.events());
  for (const uint32_t user : judged) {
    std::vector<uint32_t> places = NewPlaces(all, user);
    if (!has_times) Random(seed, Purpose::kHoldOut, user).Shuffle(std::span(places));
    std::vector<table::Key> keys;
    for (const uint32_t place :
         std::span(places).last(std::clamp<size_t>(places.size() / 10, 1, 10))) {
      is_held_out[all.items.start(user) + place] = true;
      examples.push_back({.user = user, .place = place});
      keys.push_back(catalogue.items.keys[all.items[user][place]]);
    }
    SortDistinct(keys);
    items.users.push_back(catalogue.users.keys[user]);
    items.items.Append(keys);
  }

  for (uint32_t user = 0; user < all.items.size(); ++user) {
    for (uint64_t event = all.items.start(user); event < all.items.ends[user]; ++event) {
      if (is_held_out[event]) continue;
      rest.items.values.push_back(all.items.values[event]);
      rest.is_new.push_back(all.is_new[event]);
      if (has_times) rest.times.push_back(all.times[event]);
      if (!all.weights.empty()) rest.weights.push_back(all.weights[event]);
    }
    rest.items.EndList();
  }
}

}  // namespace rowmill::models
