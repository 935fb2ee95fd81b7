#include "store/onnx.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "base/build_info.h"
#include "base/error.h"
#include "base/protobuf.h"

namespace rowmill {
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

// Adds an architecture's layers to a graph.
class Translator {
 public:
  Translator(const Architecture& model, std::span<const MatrixBuffer> dense, OnnxGraph& graph)
      : model_(model), dim_(static_cast<int64_t>(model.dim)), dense_(dense), graph_(graph) {}

  // Returns the logits.
  Name Run() {
    for (const LayerSpec& layer : model_.layers) values_.push_back(Translate(layer));
    return values_.back();
  }

 private:
  Name Translate(const LayerSpec& layer) {
    if (layer.type == LayerType::kLinear) return Linear(layer);
    std::vector<Name> in;
    for (const Slice& slice : layer.inputs) {
      if (slice.width != 0) in.push_back(Columns(slice));
    }
    switch (layer.type) {
      case LayerType::kInput:
        if (model_.dim != 0) in.push_back(Input("vectors", model_.vectors_width()));
        if (model_.numbers != 0) in.push_back(Input("numbers", model_.numbers));
        return in.empty() ? "" : Concat(in);
      case LayerType::kFirstOrder:
        return Input("first_order", layer.width);
      case LayerType::kPairSum:
        return Pairs(in[0], SumOfVectors(Square(in[0])), layer.width);
      case LayerType::kIdPairs:
        return Pairs(in[0], Input("squares", model_.dim), layer.width);
      case LayerType::kPairDots:
        return PairDots(in[0], static_cast<int64_t>(layer.inputs[0].width) / dim_);
      case LayerType::kConcat:
        return Concat(in);
      case LayerType::kCross:
        return graph_.Node("Add", {graph_.Node("Mul", {in[0], in[1]}), in[2]});
      case LayerType::kSum:
        return Sum(in, layer.constant);
      case LayerType::kLinear:
        break;
    }
    CheckFailed("a known type of layer", __FILE__, __LINE__);
  }

  Name Input(const Name& name, size_t width) { return last_input_ = graph_.Input(name, width); }

  Name Columns(const Name& value, size_t first, size_t width) {
    const auto start = static_cast<int64_t>(first);
    return graph_.Node(
        "Slice", {value, graph_.List({start}), graph_.List({start + static_cast<int64_t>(width)}),
                  graph_.List({1})});
  }

  Name Columns(const Slice& slice) {
    const Name& whole = values_[slice.layer];
    return slice.width == model_.layers[slice.layer].width
               ? whole
               : Columns(whole, slice.first, slice.width);
  }

  Name Concat(const std::vector<Name>& parts) {
    return graph_.Node("Concat", parts, OnnxGraph::Attribute("axis", 1));
  }

  Name Linear(const LayerSpec& layer) {
    const ConstMatrix table = dense_[linear_layers_++].view();
    const size_t inputs = layer.inputs[0].width;
    const Name bias = graph_.Constant(table.Rows(inputs, 1));
    // Not every runtime takes an empty matrix. Any column times zero has the shape that is needed.
    const auto zeros = [&] {
      return graph_.Node("Mul", {Columns(last_input_, 0, 1), graph_.Constant(0.0)});
    };
    const Name out = inputs == 0
                         ? graph_.Node("Add", {zeros(), bias})
                         : graph_.Node("Gemm", {Columns(layer.inputs[0]),
                                                graph_.Constant(table.Rows(0, inputs)), bias});
    return layer.relu ? graph_.Node("Relu", {out}) : out;
  }

  Name Square(const Name& x) { return graph_.Node("Mul", {x, x}); }

  // In a shape, 0 keeps the size that the input has.
  Name AsVectors(const Name& x) { return graph_.Node("Reshape", {x, graph_.List({0, -1, dim_})}); }

  Name SumOfVectors(const Name& x) {
    return graph_.Node("ReduceSum", {AsVectors(x), graph_.List({1})},
                       OnnxGraph::Attribute("keepdims", 0));
  }

  Name Pairs(const Name& vectors, const Name& squares, size_t width) {
    Name twice = graph_.Node("Sub", {Square(SumOfVectors(vectors)), squares});
    if (width == 1) twice = graph_.Node("ReduceSum", {twice, graph_.List({1})});
    return graph_.Node("Mul", {twice, graph_.Constant(0.5)});
  }

  Name PairDots(const Name& x, int64_t count) {
    const Name vectors = AsVectors(x);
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

  Name Sum(const std::vector<Name>& terms, const std::vector<double>& constant) {
    const std::vector<float> row(constant.begin(), constant.end());
    Name sum = graph_.Constant({row.data(), 1, row.size()});
    for (const Name& term : terms) sum = graph_.Node("Add", {sum, term});
    return sum;
  }

  const Architecture& model_;
  const int64_t dim_;
  std::span<const MatrixBuffer> dense_;
  OnnxGraph& graph_;
  std::vector<Name> values_;
  Name last_input_;
  size_t linear_layers_ = 0;
};

void AddPredictions(const Name& logits, const Target& target, OnnxGraph& graph) {
  if (target.task == Task::kMulticlass)
    return graph.Output("predictions", graph.Node("Softmax", {logits}), target.outputs());
  const Name flat = graph.Node("Squeeze", {logits, graph.List({1})});
  if (target.task == Task::kBinary)
    return graph.Output("predictions", graph.Node("Sigmoid", {flat}), std::nullopt);
  const Name scaled = graph.Node("Mul", {flat, graph.Constant(target.spread)});
  graph.Output("predictions", graph.Node("Add", {scaled, graph.Constant(target.center)}),
               std::nullopt);
}

}  // namespace

std::string ToOnnx(const Architecture& model, const Target& target,
                   std::span<const MatrixBuffer> dense) {
  OnnxGraph graph;
  AddPredictions(Translator(model, dense, graph).Run(), target, graph);
  std::string file = Integer(1, kFileVersion) + Bytes(2, "rowmill") + Bytes(3, Version()) +
                     Bytes(7, graph.fields()) + Bytes(8, Bytes(1, "") + Integer(2, kOperatorSet));
  if (!target.classes.empty())
    file += Bytes(14, Bytes(1, "classes") + Bytes(2, Dump(Json(target.classes))));
  if (file.size() > INT32_MAX)
    throw InputError("the dense layers take more than the 2 GiB that an ONNX file can hold");
  return file;
}

}  // namespace rowmill
