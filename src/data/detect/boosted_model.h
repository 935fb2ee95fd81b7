// A small boosted model of a sample, which tells what a weight for each of some groups would gain.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/memory.h"

namespace rowmill::data {

// Numbers the examples alike that have the same ids in some fields.
struct Partition {
  Buffer<uint32_t> of;
  size_t count = 0;

  // By the fields of both.
  Partition With(const Partition& other) const;
};

struct Merit {
  // About how much the loss of new examples would fall with a weight for each group.
  double gain = 0;
  double standard_error = 0;
  // The share of examples that are alone in their group, and so how often one needs a new row.
  double novelty = 0;
};

class BoostedModel {
 public:
  // Labels that are not binary have a spread of about 1.
  BoostedModel(std::vector<float> labels, bool is_binary);

  // Takes `rate` times a Newton step on the groups' weights, which start as zeros.
  void Fit(const Partition& groups, std::vector<float>& weights, float rate = 1);
  // Thread-safe.
  Merit Judge(const Partition& groups) const;

 private:
  struct Error {
    float residual = 0;
    float curvature = 0;
  };

  void FindErrors();

  std::vector<float> labels_;
  bool is_binary_;
  std::vector<float> outputs_;
  std::vector<Error> errors_;
};

}  // namespace rowmill::data
