// A model as data: its layers and its heads.

#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "kernels/count_features.h"
#include "nn/loss.h"

namespace rowmill::nn {

class Head;
struct LayerKind;

inline constexpr size_t kNoTable = SIZE_MAX;

// Some columns of an earlier layer's output.
struct Slice {
  size_t layer = 0;
  size_t first = 0;
  size_t width = 0;

  Slice Sub(size_t offset, size_t count) const { return {layer, first + offset, count}; }
};

// What the rows of a layer's output stand for.
struct Axis {
  enum Kind {
    kExamples,
    // Each example is a sequence of rows, one for each id of its list in field `index`.
    kItems,
    // The nodes of a sampled subgraph that still matter after `index` rounds of messages. They are
    // the first few of those of the round before.
    kNodes,
  } kind = kExamples;
  size_t index = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of a defaulted comparison for a pointer.
  auto operator<=>(const Axis&) const = default;
};

struct LayerSpec {
  const LayerKind* kind = nullptr;  // One of layer_kinds.h.
  size_t width = 0;
  std::vector<Slice> inputs;
  std::string table;  // The name of its parameters, if it has any.
  bool relu = false;
  // Numbers that are not learnt: what a sum adds to each column, or the rate of a dropout.
  std::vector<double> constant;
  Axis axis;
  size_t table_index = kNoTable;  // Of its parameters, or of the sparse table that it reads.
};

struct FieldSpec {
  size_t table = 0;
  // How the rows of an example's ids become one. A mean is a sum whose factors the batch divides.
  enum class Reduction { kOne, kSum, kMax } reduction = Reduction::kOne;

  bool operator==(const FieldSpec&) const = default;
};

// Enough for any back end to compute a model from its tables. Those are the sparse ones of the
// fields, that of the counts if any, and then the layers' parameters. The last layer gives the
// outputs. A graph model has only layers and heads.
struct Architecture {
  std::vector<FieldSpec> fields;
  // A sparse table's row is a vector of so many weights, followed by one for each output if there
  // is a first-order layer.
  std::vector<size_t> table_dims;
  // The widest of those. Narrower vectors are padded with zeros.
  size_t dim = 0;
  size_t dense_features = 0;
  // For nn/counts.h. If any sets are counted, there is a prior for each output.
  size_t counted_sets = 0;
  std::vector<kernels::CountPrior> count_priors;
  std::vector<Objective> objectives;  // For each label, in training.
  std::vector<LayerSpec> layers;
  // Training lowers the sum of their losses.
  std::vector<std::shared_ptr<const Head>> heads;

  // Returns the new layer's whole output. Parameters without a table get the next one.
  Slice Append(LayerSpec layer);
  // Has the last layer learn the labels, by `objectives`.
  void AddLabelHeads();

  // If not, its batches are sampled ones.
  bool is_for_clicks() const { return !objectives.empty(); }
  size_t outputs() const { return layers.back().width; }
  size_t vectors_width() const { return fields.size() * dim; }
  // The numeric columns, and then the counts' features.
  size_t numbers_width() const {
    return dense_features + counted_sets * kernels::CountFeaturesFor(count_priors.size());
  }
  bool has_counts() const { return counted_sets != 0; }
  size_t counts_table() const { return table_dims.size(); }
  size_t sparse_tables() const { return table_dims.size() + (has_counts() ? 1 : 0); }
  // 0 if there is no such layer.
  size_t first_order_width() const;

  // For a model whose heads are the labels'.
  Json ToJson() const;
  // Throws an InputError or a JSON exception unless all the shapes fit.
  static Architecture FromJson(const Json& json);
};

}  // namespace rowmill::nn
