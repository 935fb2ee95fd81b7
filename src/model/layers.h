#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "data/batch.h"
#include "kernels/id_products.h"
#include "kernels/matrix.h"
#include "model/architecture.h"

namespace rowmill {

// Every layer's output for a whole batch, and the loss's gradient with respect to it.
struct Activations {
  std::vector<MatrixBuffer> values;
  std::vector<MatrixBuffer> gradients;
};

// A run of a batch's examples, which one thread takes through all the layers.
struct Chunk {
  const Batch& batch;
  // Each table's rows for this batch.
  std::span<const MatrixBuffer> weights;
  Activations& activations;
  size_t first = 0;
  size_t count = 0;

  Matrix Value(Slice slice) const { return Part(activations.values, slice); }
  Matrix Gradient(Slice slice) const { return Part(activations.gradients, slice); }
  kernels::Bags BagsOf(size_t field) const { return batch.fields[field].bags().From(first); }

 private:
  Matrix Part(std::vector<MatrixBuffer>& all, Slice slice) const {
    return all[slice.layer].view().Rows(first, count).Cols(slice.first, slice.width);
  }
};

// Threads may run Forward and Backward on different chunks at once.
class Layer {
 public:
  Layer(const Architecture& model, size_t index)
      : model_(model), spec_(model.layers[index]), output_{index, 0, spec_.width} {}
  virtual ~Layer() = default;

  virtual void Resize(size_t /*examples*/) {}
  virtual void Forward(const Chunk& chunk) = 0;
  // Adds to the gradients of its inputs, given that of its output.
  virtual void Backward(const Chunk& /*chunk*/) {}
  // For a layer that reads the sparse tables itself, once all of Backward is done. Adds what the
  // chunk sends back through `field` to `sums`, which are shaped like its table's rows.
  virtual void AddToTable(const Chunk& /*chunk*/, size_t /*field*/, Matrix /*sums*/) const {}

 protected:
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
  std::span<const kernels::IdField> IdsFrom(const Chunk& chunk, size_t first) const;

  const Architecture& model_;
  const LayerSpec& spec_;
  const Slice output_;
};

inline bool ReadsVectors(const Architecture& model, Slice input) {
  return input.layer == 0 && input.first < model.vectors_width();
}

// For every type but kLinear. `gathers` says whether the input layer lays each example's vectors
// side by side.
std::unique_ptr<Layer> MakeLayer(const Architecture& model, size_t index, bool gathers);

}  // namespace rowmill
