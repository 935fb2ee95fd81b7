// The field numbers are those of onnx.proto.

#include "export/onnx_graph.h"

#include <fmt/format.h>

#include <type_traits>

#include "base/build_info.h"
#include "base/error.h"
#include "io/protobuf.h"

namespace rowmill::exports {
namespace {

using protobuf::Bytes;

constexpr std::string_view kMlDomain = "ai.onnx.ml";

template <class T>
constexpr OnnxGraph::Type kTypeOf = std::is_same_v<T, float>      ? OnnxGraph::kFloat
                                    : std::is_same_v<T, double>   ? OnnxGraph::kDouble
                                    : std::is_same_v<T, int64_t>  ? OnnxGraph::kInt64
                                    : std::is_same_v<T, uint64_t> ? OnnxGraph::kUint64
                                                                  : OnnxGraph::kString;

template <class T>
std::string TensorOf(const std::vector<size_t>& shape, std::span<const T> values) {
  std::string tensor;
  for (const size_t size : shape) tensor += protobuf::Integer(1, size);
  tensor += protobuf::Integer(2, kTypeOf<T>);
  if constexpr (kTypeOf<T> == OnnxGraph::kString) {
    for (const T& text : values) tensor += Bytes(6, text);
  } else {
    tensor += Bytes(9, {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  return tensor;
}

template <class T>
std::string TensorAttribute(std::string_view name, const std::vector<T>& values) {
  return Bytes(5, Bytes(1, name) + Bytes(5, TensorOf({values.size()}, std::span(values))) +
                      protobuf::Integer(20, 4));
}

std::string ValueInfo(const std::string& name, OnnxGraph::Type type, size_t width) {
  std::string shape = Bytes(1, Bytes(2, "examples"));
  if (width == OnnxGraph::kAnyWidth) {
    shape += Bytes(1, Bytes(2, name + ".items"));
  } else if (width != OnnxGraph::kOneValue) {
    shape += Bytes(1, protobuf::Integer(1, width));
  }
  return Bytes(1, name) + Bytes(2, Bytes(1, protobuf::Integer(1, type) + Bytes(2, shape)));
}

}  // namespace

OnnxGraph::Name OnnxGraph::NewName(std::string_view kind) {
  // Inputs have the names of the user's columns, which hardly look like this.
  return fmt::format("/{}/{}", kind, tensors_++);
}

template <class T>
OnnxGraph::Name OnnxGraph::Initializer(const std::vector<size_t>& shape,
                                       std::span<const T> values) {
  Name name = NewName("Constant");
  fields_ += Bytes(5, TensorOf(shape, values) + Bytes(8, name));
  return name;
}

void OnnxGraph::AddNode(std::string_view type, const std::vector<Name>& inputs,
                        const std::vector<Name>& outputs, std::string_view attributes) {
  std::string node;
  for (const Name& input : inputs) node += Bytes(1, input);
  for (const Name& output : outputs) node += Bytes(2, output);
  node += Bytes(3, outputs[0]) + Bytes(4, type);
  fields_ += Bytes(1, node.append(attributes));
}

OnnxGraph::Name OnnxGraph::Input(const Name& name, Type type, size_t width) {
  fields_ += Bytes(11, ValueInfo(name, type, width));
  return name;
}

void OnnxGraph::Output(const Name& name, const Name& value, size_t width) {
  AddNode("Identity", {value}, {name}, "");
  fields_ += Bytes(12, ValueInfo(name, kFloat, width));
}

OnnxGraph::Name OnnxGraph::Constant(ConstMatrix values) {
  std::vector<float> all;
  all.reserve(values.rows * values.cols);
  for (size_t row = 0; row < values.rows; ++row)
    all.insert(all.end(), values[row], values[row] + values.cols);
  return Initializer<float>({values.rows, values.cols}, all);
}

OnnxGraph::Name OnnxGraph::Float(double value) {
  const auto rounded = static_cast<float>(value);
  return Initializer<float>({}, {&rounded, 1});
}

OnnxGraph::Name OnnxGraph::Double(double value) { return Initializer<double>({}, {&value, 1}); }

OnnxGraph::Name OnnxGraph::Integer(int64_t value) { return Initializer<int64_t>({}, {&value, 1}); }

OnnxGraph::Name OnnxGraph::Unsigned(uint64_t value) {
  return Initializer<uint64_t>({}, {&value, 1});
}

OnnxGraph::Name OnnxGraph::Text(std::string_view value) {
  return Initializer<std::string_view>({}, {&value, 1});
}

OnnxGraph::Name OnnxGraph::List(const std::vector<int64_t>& values) {
  return Initializer<int64_t>({values.size()}, values);
}

OnnxGraph::Name OnnxGraph::Doubles(std::span<const double> values) {
  return Initializer({values.size()}, values);
}

OnnxGraph::Name OnnxGraph::Node(std::string_view type, const std::vector<Name>& inputs,
                                std::string_view attributes, size_t outputs) {
  std::vector<Name> names(outputs);
  for (Name& name : names) name = NewName(type);
  AddNode(type, inputs, names, attributes);
  return names[0];
}

OnnxGraph::Name OnnxGraph::Columns(const Name& value, size_t first, size_t width) {
  const auto start = static_cast<int64_t>(first);
  return Node("Slice",
              {value, List({start}), List({start + static_cast<int64_t>(width)}), List({1})});
}

OnnxGraph::Name OnnxGraph::Concat(std::vector<Name> parts, uint64_t axis) {
  std::erase(parts, "");
  return Node("Concat", parts, Attribute("axis", axis));
}

OnnxGraph::Name OnnxGraph::Reduce(std::string_view type, const Name& value, int64_t axis) {
  const std::string drops = Attribute("keepdims", 0);
  // In the older operator set, only ReduceSum takes its axes as an input.
  if (reads_text_ || type == "ReduceSum") return Node(type, {value, List({axis})}, drops);
  return Node(type, {value}, drops + Attribute("axes", std::vector{static_cast<uint64_t>(axis)}));
}

template <class Key>
OnnxGraph::Name OnnxGraph::LookUp(const Name& elements, const std::vector<Key>& keys,
                                  const std::vector<int64_t>& values, int64_t absent) {
  // A runtime may refuse a table without entries.
  if (keys.empty()) return LookUp(elements, std::vector{Key()}, {absent}, absent);
  return Node("LabelEncoder", {elements},
              Bytes(7, kMlDomain) + TensorAttribute("keys_tensor", keys) +
                  TensorAttribute("values_tensor", values) +
                  TensorAttribute("default_tensor", std::vector{absent}));
}

template OnnxGraph::Name OnnxGraph::LookUp(const Name&, const std::vector<std::string>&,
                                           const std::vector<int64_t>&, int64_t);
template OnnxGraph::Name OnnxGraph::LookUp(const Name&, const std::vector<double>&,
                                           const std::vector<int64_t>&, int64_t);
template OnnxGraph::Name OnnxGraph::LookUp(const Name&, const std::vector<int64_t>&,
                                           const std::vector<int64_t>&, int64_t);

std::string OnnxGraph::Attribute(std::string_view name, uint64_t value) {
  return Bytes(5, Bytes(1, name) + protobuf::Integer(3, value) + protobuf::Integer(20, 2));
}

std::string OnnxGraph::Attribute(std::string_view name, const std::vector<uint64_t>& values) {
  std::string fields = Bytes(1, name);
  for (const uint64_t value : values) fields += protobuf::Integer(8, value);
  return Bytes(5, fields + protobuf::Integer(20, 7));
}

std::string OnnxGraph::TextAttribute(std::string_view name, std::string_view text) {
  return Bytes(5, Bytes(1, name) + Bytes(4, text) + protobuf::Integer(20, 3));
}

std::string OnnxGraph::File(std::string_view key, std::string_view value) const {
  const auto operator_set = [](std::string_view domain, uint64_t version) {
    return Bytes(8, Bytes(1, domain) + protobuf::Integer(2, version));
  };
  std::string file = protobuf::Integer(1, reads_text_ ? 9 : 7) + Bytes(2, "rowmill") +
                     Bytes(3, Version()) + Bytes(7, Bytes(2, "rowmill") + fields_);
  file += reads_text_ ? operator_set("", 20) + operator_set(kMlDomain, 4) : operator_set("", 13);
  if (!key.empty()) file += Bytes(14, Bytes(1, key) + Bytes(2, value));
  if (file.size() > kMostOnnxBytes)
    throw InputError("the model takes more than the 2 GiB that an ONNX file can hold");
  return file;
}

}  // namespace rowmill::exports
