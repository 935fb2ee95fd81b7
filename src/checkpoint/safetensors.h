// Writes and reads the header of a safetensors file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/file_system.h"

namespace rowmill::checkpoint {

struct Tensor {
  std::string dtype;  // U64, U32, F64, F32, F16, BF16, I8 or U8.
  std::vector<uint64_t> shape;
  uint64_t offset = 0;  // From the start of the file. Set when reading.

  uint64_t element_bytes() const;
  uint64_t bytes() const;
};

// What comes before the data of these tensors, which follows in this order.
std::string SafetensorsHeader(const std::vector<std::pair<std::string, Tensor>>& tensors);

// Throws an InputError unless every tensor lies within the file.
std::map<std::string, Tensor> ReadSafetensorsHeader(const io::ReadableFile& file);

}  // namespace rowmill::checkpoint
