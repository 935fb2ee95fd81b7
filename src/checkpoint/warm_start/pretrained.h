// Starts a table from a file of vectors.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/save_folder.h"
#include "checkpoint/warm_start/pretrained_ids.h"
#include "table/table_spec.h"

namespace rowmill::checkpoint {

// A file of vectors that a table starts from: word2vec text, a table, or npy. docs/export.md has
// the layouts, which include all that `export` writes.
struct PretrainedVectors {
  std::string path;
  std::string encoding;
  size_t table = 0;
  // In a file that holds several columns' vectors, the one that is meant.
  std::string column;
  // In a file whose ids are TYPE:ID, the type that is meant, if the user has said so.
  std::string type;
  TrainingIds training_ids;
  // The start of the ids that are meant, which is no part of them. SavePretrained finds it out
  // once.
  std::optional<std::string> prefix;

  // Reads only the file's start.
  size_t Width() const;
};

// Writes tables that hold the files' vectors and nothing else into `folder`, where the next commit
// removes them. They are saved WithoutState. Weights beyond a vector get their usual first values.
// Throws an InputError for a file that has none of the ids that will be trained on.
Snapshot SavePretrained(std::span<PretrainedVectors> files,
                        const std::vector<table::TableSpec>& specs, const SaveFolder& folder);

}  // namespace rowmill::checkpoint
