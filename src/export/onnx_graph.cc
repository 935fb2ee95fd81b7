// The field numbers are those of onnx.proto.

#include "export/onnx_graph.h"

#include <fmt/format.h>

#include <span>
#include <type_traits>

#include "base/build_info.h"
#include "base/error.h"
#include "io/protobuf.h"

namespace rowmill::exports::onnx {
namespace {

using protobuf::Bytes;

constexpr std::string_view kMlDomain = "ai.onnx.ml";

template <class T>
constexpr Type kTypeOf = std::is_same_v<T, float>      ? kFloat
                         : std::is_same_v<T, double>   ? kDouble
                         : std::is_same_v<T, int64_t>  ? kInt64
                         : std::is_same_v<T, uint64_t> ? kUint64
                                                       : kString;

template <class T>
std::string TensorOf(const std::vector<size_t>& shape, std::span<const T> values) {
  std::string tensor;
  for (const size_t size : shape) tensor += protobuf::Integer(1, size);
  tensor += protobuf::Integer(2, kTypeOf<T>);
  if constexpr (kTypeOf<T> == kString) {
    for (const T& text : values) tensor += Bytes(6, text);
  } else {
    tensor += Bytes(9, {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  return tensor;
}

template <class T>
std::string TensorOf(const T& scalar) {
  return TensorOf({}, std::span(&scalar, 1));
}

template <class T>
std::string TensorOf(const std::vector<T>& list) {
  return TensorOf({list.size()}, std::span(list));
}

std::string TensorOf(ConstMatrix matrix) {
  ROWMILL_CHECK(matrix.stride == matrix.cols);
  return TensorOf({matrix.rows, matrix.cols}, std::span(matrix.data, matrix.rows * matrix.cols));
}

std::string TensorAttribute(std::string_view name, const std::string& tensor) {
  return Bytes(5, Bytes(1, name) + Bytes(5, tensor) + protobuf::Integer(20, 4));
}

std::string ValueInfo(const std::string& name, Type type, size_t width) {
  std::string shape = Bytes(1, Bytes(2, "examples"));
  if (width == kAnyWidth) {
    shape += Bytes(1, Bytes(2, name + ".items"));
  } else if (width != kOneValue) {
    shape += Bytes(1, protobuf::Integer(1, width));
  }
  return Bytes(1, name) + Bytes(2, Bytes(1, protobuf::Integer(1, type) + Bytes(2, shape)));
}

}  // namespace

std::string Graph::NewName(std::string_view kind) {
  // Inputs have the names of the user's columns, which hardly look like this.
  return fmt::format("/{}/{}", kind, tensors_++);
}

void Graph::AddNode(std::string_view type, const std::vector<Operand>& inputs,
                    const std::vector<std::string>& outputs, std::string_view attributes) {
  std::string node;
  for (const Operand& input : inputs) {
    const std::string name = ValueOf(input).name;
    node += Bytes(1, name);
    if (const auto constant = unread_constants_.extract(name)) fields_ += constant.mapped();
  }
  for (const std::string& output : outputs) node += Bytes(2, output);
  node += Bytes(3, outputs[0]) + Bytes(4, type);
  fields_ += Bytes(1, node.append(attributes));
}

Value Graph::Input(const std::string& name, Type type, size_t width) {
  fields_ += Bytes(11, ValueInfo(name, type, width));
  return {.graph = this, .name = name};
}

void Graph::Output(const std::string& name, const Value& value, size_t width) {
  AddNode("Identity", {value}, {name}, "");
  fields_ += Bytes(12, ValueInfo(name, kFloat, width));
}

Value Graph::ValueOf(const Operand& operand) {
  const auto add = [this]<class T>(const T& given) -> Value {
    if constexpr (std::is_same_v<T, Value>) {
      return given;
    } else {
      const std::string name = NewName("Constant");
      unread_constants_[name] = Bytes(5, TensorOf(given) + Bytes(8, name));
      return {.graph = this, .name = name};
    }
  };
  return std::visit(add, operand);
}

Value Graph::Node(std::string_view type, const std::vector<Operand>& inputs,
                  std::string_view attributes, size_t outputs) {
  std::vector<std::string> names(outputs);
  for (std::string& name : names) name = NewName(type);
  AddNode(type, inputs, names, attributes);
  return {.graph = this, .name = names[0]};
}

std::string Graph::File(std::string_view key, std::string_view value) const {
  const auto operator_set = [](std::string_view domain, uint64_t version) {
    return Bytes(8, Bytes(1, domain) + protobuf::Integer(2, version));
  };
  std::string file = protobuf::Integer(1, reads_text_ ? 9 : 7) + Bytes(2, "rowmill") +
                     Bytes(3, Version()) + Bytes(7, Bytes(2, "rowmill") + fields_);
  file += reads_text_ ? operator_set("", 20) + operator_set(kMlDomain, 4) : operator_set("", 13);
  if (!key.empty()) file += Bytes(14, Bytes(1, key) + Bytes(2, value));
  if (file.size() > kMostBytes)
    throw InputError("the model takes more than the 2 GiB that an ONNX file can hold");
  return file;
}

std::string Attribute(std::string_view name, uint64_t value) {
  return Bytes(5, Bytes(1, name) + protobuf::Integer(3, value) + protobuf::Integer(20, 2));
}

std::string Attribute(std::string_view name, const std::vector<uint64_t>& values) {
  std::string fields = Bytes(1, name);
  for (const uint64_t value : values) fields += protobuf::Integer(8, value);
  return Bytes(5, fields + protobuf::Integer(20, 7));
}

std::string TextAttribute(std::string_view name, std::string_view text) {
  return Bytes(5, Bytes(1, name) + Bytes(4, text) + protobuf::Integer(20, 3));
}

Value Node(std::string_view type, const std::vector<Operand>& inputs, std::string_view attributes) {
  for (const Operand& input : inputs) {
    const Value* value = std::get_if<Value>(&input);
    if (value != nullptr && !value->empty()) return value->graph->Node(type, inputs, attributes);
  }
  CheckFailed("a node takes a tensor", __FILE__, __LINE__);
}

Value AsRows(const Value& x, size_t width) {
  return Node("Reshape", {x, Integers{-1, static_cast<int64_t>(width)}});
}

Value Columns(const Value& x, size_t first, size_t width) {
  const auto start = static_cast<int64_t>(first);
  const auto end = static_cast<int64_t>(first + width);
  return Node("Slice", {x, Integers{start}, Integers{end}, Integers{-1}});
}

Value Concat(std::vector<Value> parts) {
  std::erase_if(parts, [](const Value& part) { return part.empty(); });
  return Node("Concat", {parts.begin(), parts.end()}, Attribute("axis", 1));
}

Value Reduce(std::string_view type, const Value& x) {
  const std::string drops = Attribute("keepdims", 0);
  // In the older operator set, only ReduceSum takes its axes as an input.
  if (type == "ReduceSum" || x.graph->reads_text()) return Node(type, {x, Integers{1}}, drops);
  return Node(type, {x}, drops + Attribute("axes", std::vector<uint64_t>{1}));
}

template <class Key>
Value LookUp(const Value& elements, const std::vector<Key>& keys, const Integers& values,
             int64_t absent) {
  // A runtime may refuse a table without entries.
  if (keys.empty()) return LookUp(elements, std::vector{Key()}, {absent}, absent);
  return Node("LabelEncoder", {elements},
              Bytes(7, kMlDomain) + TensorAttribute("keys_tensor", TensorOf(keys)) +
                  TensorAttribute("values_tensor", TensorOf(values)) +
                  TensorAttribute("default_tensor", TensorOf(Integers{absent})));
}

template Value LookUp(const Value&, const std::vector<std::string>&, const Integers&, int64_t);
template Value LookUp(const Value&, const std::vector<double>&, const Integers&, int64_t);
template Value LookUp(const Value&, const Integers&, const Integers&, int64_t);

}  // namespace rowmill::exports::onnx
