// What a layer is: a LayerKind that describes it, and a Layer that computes it on the CPU.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "data/batch/batch.h"
#include "kernels/dense/gemm.h"
#include "kernels/dense/id_products.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"
#include "nn/program.h"

namespace rowmill {

// Every layer's output for a whole batch, and the loss's gradient with respect to it.
struct Activations {
  std::vector<MatrixBuffer> values;
  std::vector<MatrixBuffer> gradients;
};

// What a step of training has, and scoring does not.
struct TrainingStep {
  float scale = 1;  // Of the gradient.
  // For layers that draw random numbers. So that the number of workers does not matter, they go by
  // an example's lane among all, which is `first_lane` for the first of this worker's.
  Random random{0, Purpose::kDropout};
  uint32_t first_lane = 0;
};

// A run of a batch's examples, which one thread takes through all the layers.
struct Chunk {
  const Batch& batch;
  // Each table's rows for this batch.
  std::span<const MatrixBuffer> weights;
  Activations& activations;
  size_t first = 0;
  size_t count = 0;
  const TrainingStep* step = nullptr;  // Null when scoring.

  Matrix Value(Slice slice) const { return Part(activations.values, slice); }
  Matrix Gradient(Slice slice) const { return Part(activations.gradients, slice); }
  kernels::Bags BagsOf(size_t field) const { return batch.fields[field].bags().From(first); }

 private:
  Matrix Part(std::vector<MatrixBuffer>& all, Slice slice) const {
    return all[slice.layer].view().Rows(first, count).Cols(slice.first, slice.width);
  }
};

struct LayerSetup {
  const Architecture& model;
  size_t index = 0;
  size_t table = 0;  // Of its parameters, if it has any.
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
        table_(setup.table) {}
  virtual ~Layer() = default;

  virtual void Resize(size_t /*examples*/) {}
  virtual void Forward(const Chunk& chunk) = 0;
  // Adds to the gradients of its inputs, given that of its output.
  virtual void Backward(const Chunk& /*chunk*/) {}
  // For a layer that reads the sparse tables itself, once all of Backward is done. Adds what the
  // chunk sends back through `field` to `sums`, which are shaped like its table's rows.
  virtual void AddToTable(const Chunk& /*chunk*/, size_t /*field*/, Matrix /*sums*/) const {}

  // These are for a layer with parameters.

  size_t table() const { return table_; }
  // Called whenever they have changed. The two may run at once, and scoring needs only the first.
  virtual void PrepareForward(ConstMatrix /*parameters*/) {}
  virtual void PrepareBackward(ConstMatrix /*parameters*/) {}
  // Their gradient is left until all chunks are through, when it can be summed over the lanes in
  // the cache and written once. It comes in independent pieces: some parts, and one for each field
  // whose rows the layer reads, which comes before that field's AddToTable. Both calls return the
  // rows of `out` that they have set.
  virtual size_t gradient_parts() const { return 0; }
  virtual Matrix Gradient(size_t /*part*/, const Chunk& /*whole_batch*/, Matrix /*out*/) const {
    return {};
  }
  virtual Matrix FieldGradient(size_t /*field*/, const Chunk& /*whole_batch*/, Matrix /*out*/) {
    return {};
  }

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

// A layer's parameters are a dense table, with rows as wide as the layer's output.
struct ParameterShape {
  size_t rows = 0;
  float initial_range = 0;  // They start within so much of zero.
};

struct LayerKind {
  std::string_view name;  // In the manifest.
  // Whether the layer can follow those that `model` has so far. Its inputs are known to exist.
  bool (*fits)(const Architecture& model, const LayerSpec& layer);
  std::unique_ptr<Layer> (*make)(const LayerSetup& setup);
  // Appends what it computes when scoring, and returns its output.
  ValueId (*lower)(const Architecture& model, const LayerSpec& layer,
                   const std::vector<ValueId>& inputs, Program& program);
  ParameterShape (*parameters)(const LayerSpec& layer) = nullptr;
  // If so, its program is not what it computes in training, which therefore needs the CPU.
  bool is_random = false;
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

}  // namespace rowmill
