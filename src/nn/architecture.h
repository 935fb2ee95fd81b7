// A model as data, which is saved with it.

#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "nn/loss.h"

namespace rowmill {

struct LayerKind;

// Some columns of an earlier layer's output.
struct Slice {
  size_t layer = 0;
  size_t first = 0;
  size_t width = 0;

  Slice Sub(size_t offset, size_t count) const { return {layer, first + offset, count}; }
};

struct LayerSpec {
  const LayerKind* kind = nullptr;  // One of layer_kinds.h.
  size_t width = 0;
  std::vector<Slice> inputs;
  std::string table;  // The name of its parameters, if it has any.
  bool relu = false;
  // Numbers that are not learnt: what a sum adds to each column, or the rate of a dropout.
  std::vector<double> constant;
};

struct FieldSpec {
  size_t table = 0;
  // How the rows of an example's ids become one. A mean is a sum whose factors the batch divides.
  enum class Reduction { kOne, kSum, kMax } reduction = Reduction::kOne;

  bool operator==(const FieldSpec&) const = default;
};

// Enough for any back end to compute a model from its tables. Those are the sparse ones, and then
// the layers' parameters, in order. The last layer gives the outputs.
struct Architecture {
  std::vector<FieldSpec> fields;
  // A sparse table's row is a vector of so many weights, followed by one for each output if there
  // is a first-order layer.
  std::vector<size_t> table_dims;
  // The widest of those. Narrower vectors are padded with zeros.
  size_t dim = 0;
  size_t numbers = 0;
  Objective objective;  // In training.
  std::vector<LayerSpec> layers;

  size_t outputs() const { return layers.back().width; }
  size_t vectors_width() const { return fields.size() * dim; }
  // 0 if there is no such layer.
  size_t first_order_width() const;

  Json ToJson() const;
  // Throws an InputError or a JSON exception unless all the shapes fit.
  static Architecture FromJson(const Json& json);
};

}  // namespace rowmill
