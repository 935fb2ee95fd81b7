// Reads node features from a .npy file.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "io/file_system.h"

namespace rowmill::graph {

// A NumPy matrix of float32 or float64, in either order, read a row at a time.
class NpyFile {
 public:
  // Throws an InputError for any other file.
  explicit NpyFile(const std::string& path);

  uint64_t rows() const { return rows_; }
  size_t cols() const { return cols_; }
  void Read(uint64_t row, std::span<float> out) const;

 private:
  std::unique_ptr<io::ReadableFile> file_;
  uint64_t start_ = 0;
  uint64_t rows_ = 0;
  size_t cols_ = 0;
  size_t item_bytes_ = 0;
  bool by_column_ = false;
};

}  // namespace rowmill::graph
