// Matches the ids of pretrained vectors to those of the input.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "data/schema/column_names.h"
#include "table/keys/key_list.h"

namespace rowmill::checkpoint {

// Gives the ids that a table will be trained on to `visit`, some thousands of examples at a time,
// until it returns false.
using TrainingIds = std::function<void(FunctionRef<bool(const table::KeyList&)> visit)>;

// Compares the ids in a file of vectors with those of the training input. A graph's export writes
// them as TYPE:ID, where a column of clicks has the ID alone.
class PretrainedIds {
 public:
  // `column` is empty for the nodes of a graph.
  PretrainedIds(std::string path, std::string column)
      : path_(std::move(path)), column_(std::move(column)) {}

  void Add(std::string_view id);

  // Returns "TYPE:" if the vectors of one type are meant, or else nothing. `type` is the user's
  // choice, if any. Says how many ids have a vector. Throws an InputError if none has, or if the
  // type is in doubt.
  std::string ChoosePrefix(const TrainingIds& training_ids, const std::string& type);

 private:
  // One way to read the ids: as they are written, or those of one type without it.
  struct Reading {
    std::string type;
    uint64_t vectors = 0;
    uint64_t matches = 0;
  };

  void CountMatches(const TrainingIds& training_ids, const Reading* only);
  const Reading* FindReading(FunctionRef<bool(const std::string& type)> is_wanted) const;
  const Reading& ChooseReading() const;
  std::string Subject() const;

  std::string path_;
  std::string column_;
  std::vector<Reading> readings_ = std::vector<Reading>(1);  // The first is as they are written.
  data::TextMap<uint32_t> reading_of_type_;
  std::vector<std::pair<table::Key, uint32_t>> keys_;  // Each with its reading.
  uint64_t training_id_count_ = 0;
  bool saw_all_ = true;
  // For messages.
  std::string first_id_;
  std::string first_training_id_;
};

}  // namespace rowmill::checkpoint
