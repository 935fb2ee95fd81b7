// Gathers events and features into a Catalogue, on top of an earlier one if there is any.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "data/interactions/catalogue.h"
#include "data/interactions/event_files.h"
#include "data/interactions/feature_files.h"

namespace rowmill::data {

class CatalogueBuilder {
 public:
  explicit CatalogueBuilder(bool has_times);
  ~CatalogueBuilder();

  // Comes before the others.
  void StartFrom(const Catalogue& earlier);
  void Add(const EventText& event);
  // They replace those of the earlier catalogue, and add to any that this run has given.
  void AddFeatures(Side side, table::Id id, std::span<const table::Key> features);

  uint64_t added_events() const { return added_events_; }
  // Of all that was added, in its order.
  uint64_t fingerprint() const { return fingerprint_; }

  // An event that the earlier catalogue has is not new, unless no other is either.
  Catalogue Finish() &&;

 private:
  class Numbering;
  struct Event {
    uint32_t user = 0;
    uint32_t item = 0;
    double time = 0;
    float weight = 1;
    bool is_old = false;
    bool is_given = false;  // By this run.
  };

  void Absorb(uint64_t value) { fingerprint_ = Mix(fingerprint_ + 1) ^ value; }
  // Puts one user's events in order, and returns those that are left once repeats are merged.
  std::span<Event> Tidy(std::span<Event> events) const;

  const bool has_times_;
  std::unique_ptr<Numbering> users_;
  std::unique_ptr<Numbering> items_;
  std::vector<Event> events_;
  uint64_t added_events_ = 0;
  uint64_t fingerprint_ = 0;
  bool has_weights_ = false;
};

}  // namespace rowmill::data
