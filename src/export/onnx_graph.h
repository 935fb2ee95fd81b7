// Builds an ONNX file, node by node.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/matrix.h"

namespace rowmill::exports {

// Methods return the name of the new tensor.
class OnnxGraph {
 public:
  using Name = std::string;
  // As onnx.proto numbers them.
  enum Type : uint64_t { kFloat = 1, kInt64 = 7, kString = 8, kDouble = 11, kUint64 = 13 };
  // Of an example's part of a tensor: one value, so many, or any number of them.
  static constexpr size_t kOneValue = 0;
  static constexpr size_t kAnyWidth = SIZE_MAX;

  // Only a recent runtime has the operators for text. The others are old enough for all in use.
  explicit OnnxGraph(bool reads_text) : reads_text_(reads_text) {}

  Name Input(const Name& name, Type type, size_t width);
  void Output(const Name& name, const Name& value, size_t width);

  Name Constant(ConstMatrix values);
  Name Float(double value);
  Name Double(double value);
  Name Integer(int64_t value);
  Name Unsigned(uint64_t value);
  Name Text(std::string_view value);
  Name List(const std::vector<int64_t>& values);
  Name Doubles(std::span<const double> values);

  // `attributes` are from Attribute, end to end. Any outputs after the first go unused.
  Name Node(std::string_view type, const std::vector<Name>& inputs,
            std::string_view attributes = "", size_t outputs = 1);
  Name Cast(const Name& value, Type to) { return Node("Cast", {value}, Attribute("to", to)); }
  Name Columns(const Name& value, size_t first, size_t width);
  Name Concat(std::vector<Name> parts, uint64_t axis = 1);
  // Such as ReduceSum, along one axis, which it leaves out.
  Name Reduce(std::string_view type, const Name& value, int64_t axis);
  Name Unsqueeze(const Name& value, int64_t axis) {
    return Node("Unsqueeze", {value, List({axis})});
  }
  // Each element's entry of `values`, by its place among the distinct `keys`, or else `absent`.
  template <class Key>
  Name LookUp(const Name& elements, const std::vector<Key>& keys,
              const std::vector<int64_t>& values, int64_t absent);

  static std::string Attribute(std::string_view name, uint64_t value);
  static std::string Attribute(std::string_view name, const std::vector<uint64_t>& values);
  static std::string TextAttribute(std::string_view name, std::string_view text);

  // With one entry of metadata, unless its `key` is empty. Throws an InputError if it is too large.
  std::string File(std::string_view key, std::string_view value) const;

 private:
  Name NewName(std::string_view kind);
  template <class T>
  Name Initializer(const std::vector<size_t>& shape, std::span<const T> values);
  void AddNode(std::string_view type, const std::vector<Name>& inputs,
               const std::vector<Name>& outputs, std::string_view attributes);

  bool reads_text_;
  std::string fields_;  // Of the GraphProto.
  size_t tensors_ = 0;
};

inline constexpr uint64_t kMostOnnxBytes = INT32_MAX;

}  // namespace rowmill::exports
