// The matrices that kernels take.
#pragma once

#include <concepts>
#include <cstddef>

#include "base/math.h"
#include "base/memory.h"

namespace rowmill {

// A borrowed row-major matrix. Kernels take any alignment and touch nothing outside it.
template <class T>
struct MatrixView {
  T* data = nullptr;
  size_t rows = 0;
  size_t cols = 0;
  size_t stride = cols;

  T* operator[](size_t row) const { return data + row * stride; }
  MatrixView Rows(size_t first, size_t count) const {
    return {(*this)[first], count, cols, stride};
  }
  MatrixView Cols(size_t first, size_t count) const { return {data + first, rows, count, stride}; }

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator MatrixView<const T>() const requires(!std::is_const_v<T>) {
    return {data, rows, cols, stride};
  }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

// Owns a matrix whose rows have no gaps between them.
class MatrixBuffer {
 public:
  // Leaves the contents unspecified.
  void Resize(size_t rows, size_t cols) {
    // Even an empty matrix gets an address, from which its views can count.
    if (rows * cols >= values_.size()) {
      values_.clear();
      values_.resize(rows * cols + rows * cols / 8 + 1);
    }
    rows_ = rows;
    cols_ = cols;
  }

  // Drops the rows from this one on.
  void KeepRows(size_t rows) { rows_ = rows; }

  Matrix view() { return {values_.data(), rows_, cols_}; }
  ConstMatrix view() const { return {values_.data(), rows_, cols_}; }

 private:
  Buffer<float> values_;
  size_t rows_ = 0;
  size_t cols_ = 0;
};

}  // namespace rowmill
