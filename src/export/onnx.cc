#include "export/onnx.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/build_info.h"
#include "base/error.h"
#include "io/protobuf.h"
#include "nn/program.h"

namespace rowmill::exports {
namespace {

using protobuf::Bytes;
using protobuf::Integer;
using Name = std::string;
using Integers = std::vector<int64_t>;

// Old enough for every runtime that is in use.
constexpr uint64_t kFileVersion = 7;
constexpr uint64_t kOperatorSet = 13;

// A GraphProto. The field numbers are those of onnx.proto. Methods return the new tensor's name.
class OnnxGraph {
 public:
  // A row for each example.
  Name Input(const Name& name, size_t width) {
    fields_ += Bytes(11, ValueInfo(name, width));
    return name;
  }
  // Without a width, one number for each example.
  void Output(const Name& name, const Name& value, std::optional<size_t> width) {
    AddNode("Identity", {value}, name, "");
    fields_ += Bytes(12, ValueInfo(name, width));
  }

  Name Constant(ConstMatrix values) {
    return Initializer(kFloat, {values.rows, values.cols},
                       std::span(values.data, values.rows * values.cols));
  }
  Name Constant(double value) {
    const auto rounded = static_cast<float>(value);
    return Initializer(kFloat, {}, std::span(&rounded, 1));
  }
  Name List(const Integers& values) {
    return Initializer(kInt64, {values.size()}, std::span(values));
  }

  Name Node(std::string_view type, const std::vector<Name>& inputs,
            std::string_view attributes = "") {
    Name output = NewName(type);
    AddNode(type, inputs, output, attributes);
    return output;
  }

  Name Columns(const Name& value, size_t first, size_t width) {
    const auto start = static_cast<int64_t>(first);
    return Node("Slice", {value, List({start}), List({start + static_cast<int64_t>(width)}), List({1})});
  }

  static std::string Attribute(std::string_view name, uint64_t value) {
    return Bytes(5, Bytes(1, name) + Integer(3, value) + Integer(20, 2));
  }
  static std::string Attribute(std::string_view name, const std::vector<uint64_t>& values) {
    std::string fields = Bytes(1, name);
    for (const uint64_t value : values) fields += Integer(8, value);
    return Bytes(5, fields + Integer(20, 7));
  }

  const std::string& fields() const { return fields_; }

 private:
  enum ElementType : uint64_t { kFloat = 1, kInt64 = 7 };

  static std::string ValueInfo(const Name& name, std::optional<size_t> width) {
    const std::string shape =
        Bytes(1, Bytes(2, "examples")) + (width ? Bytes(1, Integer(1, *width)) : "");
    return Bytes(1, name) + Bytes(2, Bytes(1, Integer(1, kFloat) + Bytes(2, shape)));
  }

  Name NewName(std::string_view kind) { return fmt::format("{}_{}", kind, tensors_++); }

  template <class T>
  Name Initializer(ElementType type, const std::vector<size_t>& shape, std::span<const T> values) {
    Name name = NewName("Constant");
    std::string tensor;
    for (const size_t size : shape) tensor += Integer(1, size);
    const std::string_view raw(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    fields_ += Bytes(5, tensor + Integer(2, type) + Bytes(8, name) + Bytes(9, raw));
    return name;
  }

  void AddNode(std::string_view type, const std::vector<Name>& inputs, const Name& output,
               std::string_view attributes) {
    std::string node;
    for (const Name& input : inputs) node += Bytes(1, input);
    node += Bytes(2, output) + Bytes(3, output) + Bytes(4, type);
    fields_ += Bytes(1, node.append(attributes));
  }

  std::string fields_ = Bytes(2, "rowmill");
  size_t tensors_ = 0;
};

// Adds a program's operations to a graph. Not every runtime takes an empty matrix, so a value
// without columns has no tensor.
class Translator {
 public:
  Translator(const nn::Program& program, std::span<const MatrixBuffer> dense, OnnxGraph& graph)
      : program_(program), dense_(dense), graph_(graph) {}

  // Returns the logits.
  Name Run() {
    for (const nn::Operation& operation : program_.operations())
      values_.push_back(operation.width == 0 ? "" : Translate(operation));
    return values_.back();
  }

 private:
  Name Translate(const nn::Operation& operation) {
    std::vector<Name> in;
    for (const nn::ValueId input : operation.inputs) in.push_back(values_[input]);
    switch (operation.type) {
      case nn::Operation::kInput:
        return last_input_ = graph_.Input(operation.name, operation.width);
      case nn::Operation::kParameters:
        return NextParameters(operation.count);
      case nn::Operation::kColumns:
        return graph_.Columns(in[0], operation.count, operation.width);
      case nn::Operation::kConcat:
        std::erase(in, "");
        return graph_.Node("Concat", in, OnnxGraph::Attribute("axis", 1));
      case nn::Operation::kAdd:
        return graph_.Node("Add", in);
      case nn::Operation::kSubtract:
        return graph_.Node("Sub", in);
      case nn::Operation::kMultiply:
        return graph_.Node("Mul", in);
      case nn::Operation::kAffine:
        return operation.relu ? graph_.Node("Relu", {Affine(in)}) : Affine(in);
      case nn::Operation::kRescale:
        return Rescale(in[0], operation);
      case nn::Operation::kFold:
        return graph_.Node("ReduceSum", {AsBlocks(in[0], operation.width), graph_.List({1})},
                           OnnxGraph::Attribute("keepdims", 0));
      case nn::Operation::kPairDots:
        return PairDots(
            AsBlocks(in[0], operation.count),
            static_cast<int64_t>(program_.WidthOf(operation.inputs[0]) / operation.count));
      case nn::Operation::kInverseRoot:
        return graph_.Node("Reciprocal", {graph_.Node("Sqrt", in)});
      case nn::Operation::kExp:
        return graph_.Node("Exp", in);
      case nn::Operation::kLogSumExp:
        return graph_.Node("ReduceLogSumExp", in,
                           OnnxGraph::Attribute("axes", std::vector<uint64_t>{1}));
      case nn::Operation::kReshape:
        return graph_.Node("Reshape",
                           {in[0], graph_.List({-1, static_cast<int64_t>(operation.width)})});
    }
    CheckFailed("a known type of operation", __FILE__, __LINE__);
  }

  Name NextParameters(size_t rows) {
    if (rows == 0) return "";
    if (next_row_ == dense_.front().view().rows) {
      dense_ = dense_.subspan(1);
      next_row_ = 0;
    }
    return graph_.Constant(
        dense_.front().view().Rows(std::exchange(next_row_, next_row_ + rows), rows));
  }

  Name Affine(const std::vector<Name>& in) {
    if (!in[0].empty()) return graph_.Node("Gemm", in);
    // The result is the bias alone. Any column times zero gives it a row for each example.
    const Name zeros = graph_.Node("Mul", {graph_.Columns(last_input_, 0, 1), graph_.Constant(0.0)});
    return graph_.Node("Add", {zeros, in[2]});
  }

  Name Rescale(const Name& x, const nn::Operation& operation) {
    const std::vector<float> shift(operation.shift.begin(), operation.shift.end());
    return graph_.Node("Add", {graph_.Node("Mul", {x, graph_.Constant(operation.factor)}),
                               graph_.Constant({shift.data(), 1, shift.size()})});
  }

  // In a shape, 0 keeps the size that the input has.
  Name AsBlocks(const Name& x, size_t width) {
    return graph_.Node("Reshape", {x, graph_.List({0, -1, static_cast<int64_t>(width)})});
  }

  Name PairDots(const Name& vectors, int64_t count) {
    const Name turned =
        graph_.Node("Transpose", {vectors}, OnnxGraph::Attribute("perm", {0, 2, 1}));
    const Name all = graph_.Node("Flatten", {graph_.Node("MatMul", {vectors, turned})});
    Integers below_diagonal;
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = 0; j < i; ++j) below_diagonal.push_back(i * count + j);
    }
    return graph_.Node("Gather", {all, graph_.List(below_diagonal)},
                       OnnxGraph::Attribute("axis", 1));
  }

  const nn::Program& program_;
  std::span<const MatrixBuffer> dense_;  // The tables that have not been used up.
  size_t next_row_ = 0;
  OnnxGraph& graph_;
  std::vector<Name> values_;
  Name last_input_;
};

Name PredictionsOf(const Name& logits, const data::Target& target, OnnxGraph& graph) {
  if (target.task == data::Task::kMulticlass) return graph.Node("Softmax", {logits});
  if (target.task == data::Task::kBinary) return graph.Node("Sigmoid", {logits});
  const Name scaled = graph.Node("Mul", {logits, graph.Constant(target.spread)});
  return graph.Node("Add", {scaled, graph.Constant(target.center)});
}

void AddPredictions(const Name& logits, const data::Schema& schema, OnnxGraph& graph) {
  std::vector<Name> each;
  for (const data::Target& target : schema.targets)
    each.push_back(PredictionsOf(graph.Columns(logits, each.size(), target.outputs()), target, graph));
  const Name all = graph.Node("Concat", each, OnnxGraph::Attribute("axis", 1));
  if (schema.outputs() > 1) return graph.Output("predictions", all, schema.outputs());
  graph.Output("predictions", graph.Node("Squeeze", {all, graph.List({1})}), std::nullopt);
}

}  // namespace

std::string ToOnnx(const nn::Architecture& model, const data::Schema& schema,
                   std::span<const MatrixBuffer> dense) {
  OnnxGraph graph;
  AddPredictions(Translator(nn::Program::Of(model), dense, graph).Run(), schema, graph);
  std::string file = Integer(1, kFileVersion) + Bytes(2, "rowmill") + Bytes(3, Version()) +
                     Bytes(7, graph.fields()) + Bytes(8, Bytes(1, "") + Integer(2, kOperatorSet));
  if (schema.outputs() > 1) {
    file += Bytes(14, Bytes(1, schema.targets.size() > 1 ? "labels" : "classes") +
                          Bytes(2, Dump(Json(schema.OutputNames()))));
  }
  if (file.size() > INT32_MAX)
    throw InputError("the dense layers take more than the 2 GiB that an ONNX file can hold");
  return file;
}

}  // namespace rowmill::exports
