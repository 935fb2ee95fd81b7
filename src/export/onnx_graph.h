// Builds an ONNX file from expressions such as Where(is_missing, 0, seconds / 3600).
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/matrix.h"

namespace rowmill::exports::onnx {

class Graph;

// A tensor of a graph. Without a name, it stands for none.
struct Value {
  Graph* graph = nullptr;
  std::string name;

  bool empty() const { return name.empty(); }
};

using Integers = std::vector<int64_t>;
// A node's input: a tensor, or a constant. ONNX converts no types, so 1, 1.0F and 1.0 differ.
using Operand = std::variant<Value, int64_t, uint64_t, float, double, std::string_view, Integers,
                             std::vector<double>, ConstMatrix>;

// As onnx.proto numbers them.
enum Type : uint64_t { kFloat = 1, kInt64 = 7, kString = 8, kDouble = 11, kUint64 = 13 };
// Of an example's part of a tensor: one value, so many, or any number of them.
inline constexpr size_t kOneValue = 0;
inline constexpr size_t kAnyWidth = SIZE_MAX;
inline constexpr uint64_t kMostBytes = INT32_MAX;

class Graph {
 public:
  // Only a recent runtime has the operators for text. The others are old enough for all in use.
  explicit Graph(bool reads_text) : reads_text_(reads_text) {}

  bool reads_text() const { return reads_text_; }

  Value Input(const std::string& name, Type type, size_t width);
  void Output(const std::string& name, const Value& value, size_t width);
  // A tensor is returned as it is, and a constant is added to the graph.
  Value ValueOf(const Operand& operand);
  // `attributes` are from Attribute, end to end. Any outputs after the first go unused.
  Value Node(std::string_view type, const std::vector<Operand>& inputs,
             std::string_view attributes = "", size_t outputs = 1);

  // With one entry of metadata, unless its `key` is empty. Throws an InputError if it is too large.
  std::string File(std::string_view key, std::string_view value) const;

 private:
  std::string NewName(std::string_view kind);
  void AddNode(std::string_view type, const std::vector<Operand>& inputs,
               const std::vector<std::string>& outputs, std::string_view attributes);

  bool reads_text_;
  std::string fields_;  // Of the GraphProto.
  // By name. They join the fields once a node reads them, since runtimes warn of any others.
  std::map<std::string, std::string> unread_constants_;
  size_t tensors_ = 0;
};

std::string Attribute(std::string_view name, uint64_t value);
std::string Attribute(std::string_view name, const std::vector<uint64_t>& values);
std::string TextAttribute(std::string_view name, std::string_view text);

// The rest add nodes to the graph that their first tensor is in.

Value Node(std::string_view type, const std::vector<Operand>& inputs,
           std::string_view attributes = "");

inline Value operator+(const Value& a, const Operand& b) { return Node("Add", {a, b}); }
inline Value operator-(const Value& a, const Operand& b) { return Node("Sub", {a, b}); }
inline Value operator*(const Value& a, const Operand& b) { return Node("Mul", {a, b}); }
// A quotient of integers is rounded towards zero, but a remainder has the sign of the divisor.
inline Value operator/(const Value& a, const Operand& b) { return Node("Div", {a, b}); }
inline Value operator%(const Value& a, const Operand& b) { return Node("Mod", {a, b}); }

inline Value Where(const Value& condition, const Operand& yes, const Operand& no) {
  return Node("Where", {condition, yes, no});
}
inline Value Cast(const Value& x, Type to) { return Node("Cast", {x}, Attribute("to", to)); }
inline Value Unsqueeze(const Value& x, int64_t axis) {
  return Node("Unsqueeze", {x, Integers{axis}});
}
// The same values, in rows of this width.
Value AsRows(const Value& x, size_t width);
// A part of the last axis.
Value Columns(const Value& x, size_t first, size_t width);
// Side by side. It passes over those that are empty.
Value Concat(std::vector<Value> parts);
// Such as ReduceSum, along axis 1, which it leaves out.
Value Reduce(std::string_view type, const Value& x);
// Each element's entry of `values`, by its place among the distinct `keys`, or else `absent`.
template <class Key>
Value LookUp(const Value& elements, const std::vector<Key>& keys, const Integers& values,
             int64_t absent);

}  // namespace rowmill::exports::onnx
