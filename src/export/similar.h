// Finds the nearest neighbours of ids.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "checkpoint/model_directory.h"

namespace rowmill::exports {

struct SimilarOptions {
  std::string ids;
  std::optional<int64_t> top;
  std::string node_type;
  std::string encoding;

  OptionList List();
};

struct Similar {
  struct Match {
    std::string id;
    float cosine = 0;
  };

  std::string id;
  std::vector<Match> matches;  // Nearest first, without the row itself. Ties go by key.
};

// An exact search for each of `ids`, in two passes over the saved rows. An id that the model lacks
// has no matches, and draws a warning.
std::vector<Similar> FindSimilar(const checkpoint::ModelDirectory& directory,
                                 const SimilarOptions& options);

// The first cell of each line, under any heading such as id or user_id.
std::vector<std::string> ReadIds(const std::string& path, const std::string& encoding);

}  // namespace rowmill::exports
