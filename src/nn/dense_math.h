// Products and other plain arithmetic on matrices, on one thread.

#pragma once

#include <cstddef>
#include <vector>

#include "kernels/dense/gemm.h"
#include "kernels/dense/int16_gemm.h"
#include "kernels/matrix.h"

namespace rowmill::nn {

// The weights of x W + b, packed for the kernels from a table whose last row is b.
class LinearWeights {
 public:
  LinearWeights(size_t inputs, size_t outputs,
                kernels::Precision precision = kernels::Precision::kFp32);

  // Comes before the first Pack.
  void MakeRoom(bool for_backward);
  // For whenever some of the table's rows have changed. Threads may pack different rows at once, if
  // they cut the table at multiples of cut_multiple(). Scoring needs nothing `for_backward`.
  void Pack(ConstMatrix table, size_t first, size_t count, bool for_backward);
  size_t cut_multiple() const {
    return precision_ == kernels::Precision::kInt16 ? inputs_ + 1
                                                    : kernels::PackedMatrix::kCutMultiple;
  }

  void Forward(ConstMatrix in, bool relu, Matrix out) const;
  void AddInputGradient(ConstMatrix out_gradient, Matrix in_gradient) const;
  void AddGradient(ConstMatrix in, ConstMatrix out_gradient, Matrix table_gradient) const;

 private:
  size_t inputs_;
  kernels::Precision precision_;
  std::vector<float> bias_;
  kernels::PackedMatrix forward_;
  kernels::PackedMatrix backward_;
  kernels::Int16Matrix int16_forward_;  // In place of those two.
  kernels::Int16Matrix int16_backward_;
};

// out += a b
void AddProduct(ConstMatrix a, ConstMatrix b, Matrix out);
// out += a transpose(b)
void AddProductWithTransposed(ConstMatrix a, ConstMatrix b, Matrix out);
// out = transpose(a) b
void TransposedProduct(ConstMatrix a, ConstMatrix b, Matrix out,
                       kernels::Precision precision = kernels::Precision::kFp32);

// Resizes `buffer`, and returns it with rows that start on cache lines.
Matrix Sized(MatrixBuffer& buffer, size_t rows, size_t cols);
Matrix Zeroed(MatrixBuffer& buffer, size_t rows, size_t cols);
void Relu(Matrix values);
float Dot(const float* a, const float* b, size_t size);
inline void AddScaled(float scale, const float* from, size_t size, float* to) {
  for (size_t i = 0; i < size; ++i) to[i] += scale * from[i];
}

}  // namespace rowmill::nn
