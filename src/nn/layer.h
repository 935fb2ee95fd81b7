// What a layer is: a LayerKind that describes it, and a Layer that computes it on the CPU.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/dense/gemm.h"
#include "kernels/dense/id_products.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"
#include "nn/chunk.h"
#include "nn/lowering/step_program.h"

namespace rowmill::nn {

struct LayerSetup {
  const Architecture& model;
  size_t index = 0;
  kernels::Precision precision = kernels::Precision::kFp32;
  // Whether the input layer lays each example's vectors side by side. Otherwise layers read them
  // from the tables' rows.
  bool gathers = true;
};

// Threads may run Forward and Backward on different chunks at once.
class Layer {
 public:
  explicit Layer(const LayerSetup& setup)
      : model_(setup.model),
        spec_(setup.model.layers[setup.index]),
        output_{.layer = setup.index, .first = 0, .width = spec_.width},
        table_(spec_.table_index) {}
  virtual ~Layer() = default;

  // How many floats it needs in Chunk::Kept for each row of its output.
  virtual size_t kept_width() const { return 0; }
  virtual void Forward(const Chunk& chunk) = 0;
  // Adds to the gradients of its inputs, given that of its output.
  virtual void Backward(const Chunk& /*chunk*/) {}
  // For a layer that reads a click model's sparse tables itself, once all of Backward is done. Adds
  // what the chunk sends back through `field` to `sums`, which are shaped like its table's rows.
  virtual void AddToTable(const Chunk& /*chunk*/, size_t /*field*/, Matrix /*sums*/) const {}

  // These are for a layer with parameters.

  size_t table() const { return table_; }
  // Cuts their rows into pieces that threads may update at once. Empty if they are all one piece.
  virtual std::vector<RowRange> Tiles() const { return {}; }
  // Called before all the tiles are prepared, so that a model takes no memory until it is used.
  virtual void MakeRoom(bool /*for_backward*/) {}
  // Called whenever a tile has changed. Scoring needs nothing `for_backward`.
  virtual void Prepare(ConstMatrix /*parameters*/, RowRange /*tile*/, bool /*for_backward*/) {}
  // Adds one lane's share of their gradient to `sums`, once its Backward is done.
  virtual void AddLaneGradient(const Chunk& /*lane*/, Matrix /*sums*/) const {}

  // In a click batch, that gradient waits until a group of lanes is through, and is then summed
  // over them. A large layer may do so in its own way, in independent parts that stay in the cache.
  // Each sets some rows of `out`.
  virtual void BeginBatch(const Chunk& /*whole_batch*/) {}
  virtual void BeginGroup(const Chunk& /*group*/) const {}
  virtual size_t gradient_parts() const { return 1; }
  virtual void Gradient(size_t part, const Chunk& group, Matrix out);

 protected:
  // The rows of an input that match those of the output. In a graph, the input may have more.
  Matrix Matching(const Chunk& chunk, Matrix input) const {
    return input.Rows(0, chunk.RowsOn(spec_.axis).count);
  }
  // The vectors of the distinct keys in a field's table.
  ConstMatrix VectorsOf(const Chunk& chunk, size_t field) const {
    const size_t table = model_.fields[field].table;
    return chunk.weights[table].view().Cols(0, model_.table_dims[table]);
  }
  // For a field of one id each.
  kernels::IdField IdsOf(const Chunk& chunk, size_t field) const {
    return {VectorsOf(chunk, field), chunk.BagsOf(field).positions};
  }
  // The same for all fields from `first` on. It holds until this thread's next call.
  std::span<const kernels::IdField> IdsFrom(const Chunk& chunk, size_t first) const {
    thread_local std::vector<kernels::IdField> fields;
    fields.clear();
    for (size_t field = first; field < model_.fields.size(); ++field)
      fields.push_back(IdsOf(chunk, field));
    return fields;
  }

  const Architecture& model_;
  const LayerSpec& spec_;
  const Slice output_;
  const size_t table_;
};

inline bool ReadsVectors(const Architecture& model, Slice input) {
  return input.layer == 0 && input.first < model.vectors_width();
}

// Whether the loss's gradient with respect to this input is of any use.
bool Learns(const Architecture& model, Slice input);

// Whether the only reader of this layer's ReLU writes the gradient over its values, and takes it
// back through the ReLU on the way. That spares the widest rows of a graph several passes. It
// holds for a dropout between the two as well, whose values are positive where both let them pass.
bool HasGradientInPlace(const Architecture& model, size_t layer);

// A layer's parameters are a dense table, with rows as wide as the layer's output.
struct ParameterShape {
  size_t rows = 0;
  float initial_range = 0;  // They start within so much of zero.
};

struct LayerKind {
  std::string_view name;  // In the manifest.
  // Whether a layer from a manifest can follow those that `model` has so far. Its inputs are known
  // to exist.
  bool (*fits)(const Architecture& model, const LayerSpec& layer) = nullptr;
  std::unique_ptr<Layer> (*make)(const LayerSetup& setup);
  // Appends what it computes when scoring, and returns its output. Null if no export has it.
  ValueId (*lower)(const Architecture& model, const LayerSpec& layer,
                   const std::vector<ValueId>& inputs, Program& program) = nullptr;
  // The same for a step of training. Null if `lower` serves for that too.
  ValueId (*lower_step)(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                        StepProgram& program) = nullptr;
  ParameterShape (*parameters)(const LayerSpec& layer) = nullptr;
  bool feeds_tables = false;  // Whether its AddToTable reads its activation.
  bool takes_items = false;   // Whether its rows may be those of sequences.
  bool joins_axes = false;    // Whether its inputs' rows may stand for other things than its own.
};

template <class T>
std::unique_ptr<Layer> MakeLayer(const LayerSetup& setup) {
  return std::make_unique<T>(setup);
}

// Whether the layer has so many inputs, each as wide as its output.
inline bool KeepsWidth(const LayerSpec& layer, size_t inputs) {
  return layer.inputs.size() == inputs &&
         std::ranges::all_of(layer.inputs, [&](Slice input) { return input.width == layer.width; });
}

}  // namespace rowmill::nn
