#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace rowmill {

// docs/models.md defines each.
enum class LayerType { kInput, kFirstOrder, kLinear, kPairSum, kPairDots, kConcat, kCross, kSum };

// Some columns of an earlier layer's output.
struct Slice {
  size_t layer = 0;
  size_t first = 0;
  size_t width = 0;

  Slice Sub(size_t offset, size_t count) const { return {layer, first + offset, count}; }
};

struct LayerSpec {
  LayerType type = LayerType::kInput;
  size_t width = 0;
  std::vector<Slice> inputs;
  // For kLinear. Its table has a row for each input, then the bias.
  std::string table;
  bool relu = false;
  // For kSum.
  double constant = 0;
};

// A model as data: enough for any back end to compute it from the tables. The tables are those of
// the fields, in order, then those of the linear layers, in order. The last layer gives the logit.
struct Architecture {
  size_t fields = 0;
  size_t numbers = 0;
  // A field's row is a vector of `dim` weights, followed by one more if there is a first-order
  // layer.
  size_t dim = 0;
  std::vector<LayerSpec> layers;

  bool has_first_order() const;
  size_t row_width() const { return dim + (has_first_order() ? 1 : 0); }

  Json ToJson() const;
  // Throws an InputError or a JSON exception unless all the shapes fit.
  static Architecture FromJson(const Json& json);
};

}  // namespace rowmill
