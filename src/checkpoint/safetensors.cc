#include "checkpoint/safetensors.h"

#include <nlohmann/json.hpp>

#include <bit>

#include "base/error.h"
#include "base/json_fwd.h"
#include "base/math.h"

namespace rowmill::checkpoint {

// Our usual Json keeps the order of its keys, which takes quadratic time with many tensors.
using SortedJson = JsonWith<std::map>;

static_assert(std::endian::native == std::endian::little, "files are written from memory as it is");

uint64_t Tensor::element_bytes() const {
  return dtype.ends_with("64") ? 8 : dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1;
}

uint64_t Tensor::bytes() const {
  uint64_t size = element_bytes();
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(size, extent, &size)) return UINT64_MAX;
  }
  return size;
}

std::string SafetensorsHeader(const std::vector<std::pair<std::string, Tensor>>& tensors) {
  SortedJson json = SortedJson::object();
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    json[name] = {{"dtype", tensor.dtype},
                  {"shape", tensor.shape},
                  {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = json.dump();
  text.resize(RoundUp(text.size(), 8), ' ');
  const uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

std::map<std::string, Tensor> ReadSafetensorsHeader(const io::ReadableFile& file) {
  constexpr uint64_t kMaxHeaderBytes = 100'000'000;
  uint64_t size = 0;
  file.Read(0, sizeof size, &size);
  if (size > kMaxHeaderBytes || size > file.size() - sizeof size)
    throw InputError("its header is too long");
  std::string text(size, '\0');
  file.Read(sizeof size, size, text.data());

  const uint64_t data_start = sizeof size + size;
  std::map<std::string, Tensor> tensors;
  try {
    const SortedJson json = SortedJson::parse(text);
    for (const auto& [name, entry] : json.items()) {
      if (name == "__metadata__") continue;
      const uint64_t offset = entry.at("data_offsets").at(0);
      const Tensor tensor{
          .dtype = entry.at("dtype"), .shape = entry.at("shape"), .offset = data_start + offset};
      if (offset > file.size() - data_start || tensor.bytes() > file.size() - tensor.offset) {
        throw InputError("a tensor lies outside it");
      }
      tensors[name] = tensor;
    }
  } catch (const SortedJson::exception& error) {
    throw InputError("its header is not valid: {}", error.what());
  }
  return tensors;
}

}  // namespace rowmill::checkpoint
