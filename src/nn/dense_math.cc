#include "nn/dense_math.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/elementwise.h"
#include "kernels/messages.h"

namespace rowmill::nn {
namespace {

// So many rows stay in the second-level cache while every panel of the other matrix passes by.
constexpr size_t kChunkRows = 22 * kernels::kTileRows;

template <size_t kRows = kChunkRows, class Visit>
void ForEachChunk(size_t rows, const Visit& visit) {
  for (size_t first = 0; first < rows; first += kRows) visit(first, std::min(kRows, rows - first));
}

void AddPackedProduct(ConstMatrix a, const kernels::PackedMatrix& b, Matrix out) {
  ForEachChunk(a.rows, [&](size_t first, size_t count) {
    kernels::AddProduct(a.Rows(first, count), b, out.Rows(first, count));
  });
}

kernels::PackedMatrix& Scratch(size_t rows, size_t cols,
                               kernels::Precision precision = kernels::Precision::kFp32) {
  thread_local kernels::PackedMatrix packed;
  packed.Resize(rows, cols, precision);
  return packed;
}

}  // namespace

LinearWeights::LinearWeights(size_t inputs, size_t outputs, kernels::Precision precision)
    : inputs_(inputs), precision_(kernels::PrecisionFor(precision, outputs)), bias_(outputs) {}

void LinearWeights::MakeRoom(bool for_backward) {
  if (precision_ == kernels::Precision::kInt16) return;
  forward_.Resize(inputs_, bias_.size(), precision_);
  if (for_backward) backward_.Resize(bias_.size(), inputs_, precision_);
}

void LinearWeights::Pack(ConstMatrix table, size_t first, size_t count, bool for_backward) {
  if (first + count > inputs_) std::copy_n(table[inputs_], table.cols, bias_.data());
  const ConstMatrix rows = table.Rows(first, std::min(count, inputs_ - first));
  if (rows.rows == 0) return;
  if (precision_ == kernels::Precision::kInt16) {
    int16_forward_.Pack(rows);
    if (for_backward) int16_backward_.PackTransposed(rows);
    return;
  }
  forward_.Pack(rows, first);
  if (for_backward) backward_.PackTransposed(rows, first);
}

void LinearWeights::AddInputGradient(ConstMatrix out_gradient, Matrix in_gradient) const {
  if (precision_ == kernels::Precision::kInt16)
    return kernels::AddProduct(out_gradient, int16_backward_, in_gradient);
  AddPackedProduct(out_gradient, backward_, in_gradient);
}

void LinearWeights::Forward(ConstMatrix in, bool relu, Matrix out) const {
  if (precision_ == kernels::Precision::kInt16)
    return kernels::Affine(in, int16_forward_, bias_.data(), relu, out);
  ForEachChunk(in.rows, [&](size_t first, size_t count) {
    kernels::Affine(in.Rows(first, count), forward_, bias_.data(), relu, out.Rows(first, count));
  });
}

void LinearWeights::AddGradient(ConstMatrix in, ConstMatrix out_gradient,
                                Matrix table_gradient) const {
  // A chunk at a time, so that the gradient is read from memory once.
  if (precision_ == kernels::Precision::kInt16) {
    return ForEachChunk<kernels::kInt16Block>(in.rows, [&](size_t first, size_t count) {
      const ConstMatrix gradient = out_gradient.Rows(first, count);
      kernels::AddTransposedInt16Product(in.Rows(first, count), gradient,
                                         table_gradient.Rows(0, in.cols));
      kernels::AddRows(gradient, table_gradient[in.cols]);
    });
  }
  thread_local MatrixBuffer buffer;
  const Matrix part = Sized(buffer, in.cols, out_gradient.cols);
  ForEachChunk(in.rows, [&](size_t first, size_t count) {
    const ConstMatrix gradient = out_gradient.Rows(first, count);
    TransposedProduct(in.Rows(first, count), gradient, part, precision_);
    kernels::Add(part, table_gradient.Rows(0, in.cols));
    kernels::AddRows(gradient, table_gradient[in.cols]);
  });
}

void AddProduct(ConstMatrix a, ConstMatrix b, Matrix out) {
  kernels::PackedMatrix& packed = Scratch(b.rows, b.cols);
  packed.Pack(b);
  AddPackedProduct(a, packed, out);
}

void AddProductWithTransposed(ConstMatrix a, ConstMatrix b, Matrix out) {
  kernels::PackedMatrix& packed = Scratch(b.cols, b.rows);
  packed.PackTransposed(b);
  AddPackedProduct(a, packed, out);
}

void TransposedProduct(ConstMatrix a, ConstMatrix b, Matrix out, kernels::Precision precision) {
  kernels::PackedMatrix& packed = Scratch(b.rows, b.cols, precision);
  packed.Pack(b);
  const std::array<uint32_t, 2> one_lane = {0, static_cast<uint32_t>(a.rows)};
  for (size_t first = 0; first < a.cols; first += kernels::kTransposedCols) {
    const size_t count = std::min(kernels::kTransposedCols, a.cols - first);
    kernels::TransposedProduct(a.Cols(first, count), packed, one_lane, out.Rows(first, count));
  }
}

Matrix Sized(MatrixBuffer& buffer, size_t rows, size_t cols) {
  buffer.Resize(rows, RoundUp(cols, kCacheLine / sizeof(float)));
  return buffer.view().Cols(0, cols);
}

Matrix Zeroed(MatrixBuffer& buffer, size_t rows, size_t cols) {
  const Matrix matrix = Sized(buffer, rows, cols);
  kernels::Zero(buffer.view());
  return matrix;
}

void Relu(Matrix values) {
  for (size_t row = 0; row < values.rows; ++row) {
    for (float& value : std::span(values[row], values.cols)) value = value <= 0 ? 0 : value;
  }
}

float Dot(const float* a, const float* b, size_t size) {
  // Separate sums, which the compiler may keep in a vector without changing their order.
  std::array<float, 8> sums{};
  size_t i = 0;
  for (; i + sums.size() <= size; i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += a[i + j] * b[i + j];
  }
  for (; i < size; ++i) sums[0] += a[i] * b[i];
  return ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
}

}  // namespace rowmill::nn
