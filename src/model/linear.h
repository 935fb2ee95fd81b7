#pragma once

#include <cstddef>
#include <vector>

#include "kernels/gemm.h"
#include "kernels/id_products.h"
#include "model/layers.h"

namespace rowmill {

// The only layer with dense weights. Their gradient is left until all chunks are through, when it
// can be summed over the lanes in the cache and written once.
//
// Unless the input layer `gathers` the fields' vectors, it reads them from the tables' rows.
class Linear final : public Layer {
 public:
  Linear(const Architecture& model, size_t index, size_t table, kernels::Precision precision,
         bool gathers);

  size_t table() const { return table_; }
  void PackForForward(ConstMatrix weights);
  void PackForBackward(ConstMatrix weights);

  void Resize(size_t examples) override { deltas_.Resize(examples, spec_.width, precision_); }
  void Forward(const Chunk& chunk) override;
  void Backward(const Chunk& chunk) override;

  // The weights' gradient is computed in independent pieces: some parts, and one for each field.
  // Both calls return the rows of `out` that they set. A field's must come before its AddToTable.
  size_t gradient_parts() const;
  Matrix Gradient(size_t part, const Chunk& whole_batch, Matrix out) const;
  Matrix FieldGradient(size_t field, const Chunk& whole_batch, Matrix out);
  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override;

 private:
  bool Reads(size_t field) const { return field - first_field_ < id_gradients_.size(); }
  size_t id_width() const { return id_gradients_.size() * model_.dim; }

  size_t table_;
  kernels::Precision precision_;

  // The fields that it reads from the tables. Their weights come first.
  size_t first_field_ = 0;
  std::vector<kernels::IdGradients> id_gradients_;
  Buffer<float> id_weights_;

  // The rest of its input.
  Slice input_;
  bool input_learns_ = false;
  kernels::PackedMatrix weights_;
  kernels::PackedMatrix transposed_;
  std::vector<float> bias_;
  kernels::PackedMatrix deltas_;
};

// Whether a linear layer on plain fields could do without gathered vectors, and would gain by it.
bool CanReadTables(const Architecture& model, const LayerSpec& linear,
                   kernels::Precision precision);

}  // namespace rowmill
