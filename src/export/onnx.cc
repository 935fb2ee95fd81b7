#include "export/onnx.h"

#include <nlohmann/json.hpp>

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "export/export.h"
#include "export/onnx_columns.h"
#include "export/onnx_graph.h"
#include "nn/lowering/program.h"

namespace rowmill::exports {
namespace {

using Name = OnnxGraph::Name;

// Adds a program's operations to a graph. Not every runtime takes an empty matrix, so a value
// without columns has no tensor.
class Translator {
 public:
  using MakeInput = std::function<Name(const nn::Operation&)>;

  Translator(const nn::Program& program, std::span<const MatrixBuffer> dense, MakeInput make_input,
             OnnxGraph& graph)
      : program_(program), dense_(dense), make_input_(std::move(make_input)), graph_(graph) {}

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
        return Input(operation);
      case nn::Operation::kParameters:
        return NextParameters(operation.count);
      case nn::Operation::kColumns:
        return graph_.Columns(in[0], operation.count, operation.width);
      case nn::Operation::kConcat:
        return graph_.Concat(in);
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
        return graph_.Reduce("ReduceSum", AsBlocks(in[0], operation.width), 1);
      case nn::Operation::kPairDots:
        return PairDots(
            AsBlocks(in[0], operation.count),
            static_cast<int64_t>(program_.WidthOf(operation.inputs[0]) / operation.count));
      case nn::Operation::kInverseRoot:
        return graph_.Node("Reciprocal", {graph_.Node("Sqrt", in)});
      case nn::Operation::kExp:
        return graph_.Node("Exp", in);
      case nn::Operation::kLogSumExp:
        return graph_.Unsqueeze(graph_.Reduce("ReduceLogSumExp", in[0], 1), 1);
      case nn::Operation::kReshape:
        return graph_.Node("Reshape",
                           {in[0], graph_.List({-1, static_cast<int64_t>(operation.width)})});
      default:
        CheckFailed("an operation of scoring", __FILE__, __LINE__);
    }
  }

  Name Input(const nn::Operation& operation) {
    Name& made = inputs_[operation.name];
    if (made.empty()) made = make_input_(operation);
    if (first_input_.empty()) first_input_ = made;
    return made;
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
    const Name zeros = graph_.Node("Mul", {graph_.Columns(first_input_, 0, 1), graph_.Float(0)});
    return graph_.Node("Add", {zeros, in[2]});
  }

  Name Rescale(const Name& x, const nn::Operation& operation) {
    const std::vector<float> shift(operation.shift.begin(), operation.shift.end());
    return graph_.Node("Add", {graph_.Node("Mul", {x, graph_.Float(operation.factor)}),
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
    std::vector<int64_t> below_diagonal;
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = 0; j < i; ++j) below_diagonal.push_back(i * count + j);
    }
    return graph_.Node("Gather", {all, graph_.List(below_diagonal)},
                       OnnxGraph::Attribute("axis", 1));
  }

  const nn::Program& program_;
  std::span<const MatrixBuffer> dense_;  // The tables that have not been used up.
  size_t next_row_ = 0;
  MakeInput make_input_;
  OnnxGraph& graph_;
  std::vector<Name> values_;
  std::map<std::string, Name> inputs_;
  Name first_input_;
};

Name PredictionsOf(const Name& logits, const data::Target& target, OnnxGraph& graph) {
  if (target.task == data::Task::kMulticlass) return graph.Node("Softmax", {logits});
  if (target.task == data::Task::kBinary) return graph.Node("Sigmoid", {logits});
  const Name scaled = graph.Node("Mul", {logits, graph.Float(target.spread)});
  return graph.Node("Add", {scaled, graph.Float(target.center)});
}

void AddPredictions(const Name& logits, const data::Schema& schema, OnnxGraph& graph) {
  std::vector<Name> each;
  for (const data::Target& target : schema.targets)
    each.push_back(
        PredictionsOf(graph.Columns(logits, each.size(), target.outputs()), target, graph));
  const Name all = graph.Concat(each);
  if (schema.outputs() > 1) return graph.Output("predictions", all, schema.outputs());
  graph.Output("predictions", graph.Node("Squeeze", {all, graph.List({1})}), OnnxGraph::kOneValue);
}

}  // namespace

std::string ToOnnx(const checkpoint::Manifest& model, const checkpoint::SnapshotReader& reader,
                   bool whole) {
  if (!whole) nn::RequireNoSequences(model.architecture);
  std::vector<MatrixBuffer> dense;
  for (size_t table = model.architecture.sparse_tables(); table < model.tables.size(); ++table)
    dense.push_back(ReadDense(reader, table, model.tables[table]));
  OnnxGraph graph(/*reads_text=*/whole);
  std::optional<OnnxColumns> columns;
  if (whole) columns.emplace(model, reader, graph);
  const auto make_input = [&](const nn::Operation& input) {
    return columns ? columns->LayerInput(input.name)
                   : graph.Input(input.name, OnnxGraph::kFloat, input.width);
  };
  const data::Schema& schema = model.schema;
  AddPredictions(Translator(nn::Program::Of(model.architecture), dense, make_input, graph).Run(),
                 schema, graph);
  const std::string_view outputs = schema.targets.size() > 1 ? "labels" : "classes";
  return graph.File(schema.outputs() > 1 ? outputs : "", Dump(Json(schema.OutputNames())));
}

}  // namespace rowmill::exports
