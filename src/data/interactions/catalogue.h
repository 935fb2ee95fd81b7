// All that a recommender knows beside its weights: its users, its items, and who has had what.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "table/keys/key.h"

namespace rowmill::data {

// Lists of any lengths, end to end.
template <class T>
struct Lists {
  std::vector<uint64_t> ends;
  std::vector<T> values;

  size_t size() const { return ends.size(); }
  uint64_t start(size_t i) const { return i == 0 ? 0 : ends[i - 1]; }
  std::span<const T> operator[](size_t i) const {
    return std::span(values).subspan(start(i), ends[i] - start(i));
  }
  // The values that were added since the last list become the next.
  void EndList() { ends.push_back(values.size()); }
  void Append(std::span<const T> list) {
    values.insert(values.end(), list.begin(), list.end());
    EndList();
  }
};

// Users, or items. Each is numbered by its place among the keys, which ascend.
struct Entities {
  std::vector<table::Key> keys;
  Lists<char> names;           // As table::Id has them.
  Lists<table::Key> features;  // The keys of their rows in the features' table.

  uint32_t size() const { return static_cast<uint32_t>(keys.size()); }
  std::optional<uint32_t> Find(table::Key key) const;
  table::Id IdOf(size_t i) const { return {keys[i], {names[i].data(), names[i].size()}}; }
  std::string TextOf(size_t i) const { return table::TextOf(IdOf(i)); }
};

// Each user's events: oldest first if they have times, and otherwise by item, without repeats.
struct Histories {
  Lists<uint32_t> items;
  // These are parallel to the items' values.
  std::vector<double> times;    // Empty if there are none.
  std::vector<float> weights;   // Empty if all are 1.
  std::vector<uint8_t> is_new;  // Whether the latest run's input has brought it.

  size_t events() const { return items.values.size(); }
  float WeightOf(size_t event) const { return weights.empty() ? 1 : weights[event]; }
  // How many events each of so many items has.
  std::vector<uint32_t> CountItems(size_t count) const;
};

struct Catalogue {
  Entities users;
  Entities items;
  Histories histories;

  // Calls visit(name, vector) for each of its arrays, which is how it is saved and loaded.
  template <class Self, class Visit>
  static void ForEachArray(Self& self, const Visit& visit) {
    for (const auto& [side, entities] : {std::pair("users", &self.users), {"items", &self.items}}) {
      const std::string prefix = side + std::string("/");
      visit(prefix + "keys", entities->keys);
      visit(prefix + "name_ends", entities->names.ends);
      visit(prefix + "names", entities->names.values);
      visit(prefix + "feature_ends", entities->features.ends);
      visit(prefix + "features", entities->features.values);
    }
    visit("events/ends", self.histories.items.ends);
    visit("events/items", self.histories.items.values);
    visit("events/times", self.histories.times);
    visit("events/weights", self.histories.weights);
    visit("events/is_new", self.histories.is_new);
  }
  // Whether the arrays fit each other.
  bool IsValid() const;
};

// What some users went on to have, by which a recommender is scored. It need not know any of them.
struct LaterItems {
  std::vector<table::Key> users;
  Lists<table::Key> items;  // For each user, distinct and ascending.
};

}  // namespace rowmill::data
