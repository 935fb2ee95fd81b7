#include "export/onnx.h"

#include <nlohmann/json.hpp>

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "export/onnx_columns.h"
#include "export/onnx_graph.h"
#include "nn/lowering/program.h"

namespace rowmill::exports::onnx {
namespace {

// In a shape, 0 keeps the size that the input has.
Value AsBlocks(const Value& x, size_t width) {
  return Node("Reshape", {x, Integers{0, -1, static_cast<int64_t>(width)}});
}

Value PairDots(const Value& vectors, int64_t count) {
  const Value turned = Node("Transpose", {vectors}, Attribute("perm", {0, 2, 1}));
  const Value all = Node("Flatten", {Node("MatMul", {vectors, turned})});
  Integers below_diagonal;
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < i; ++j) below_diagonal.push_back(i * count + j);
  }
  return Node("Gather", {all, below_diagonal}, Attribute("axis", 1));
}

// Adds a program's operations to a graph. Not every runtime takes an empty matrix, so a value
// without columns has no tensor.
class Translator {
 public:
  using MakeInput = std::function<Value(const nn::Operation&)>;

  Translator(const nn::Program& program, std::span<const MatrixBuffer> dense, MakeInput make_input,
             Graph& graph)
      : program_(program), dense_(dense), make_input_(std::move(make_input)), graph_(graph) {}

  // Returns the logits.
  Value Run() {
    for (const nn::Operation& operation : program_.operations())
      values_.push_back(operation.width == 0 ? Value() : Translate(operation));
    return values_.back();
  }

 private:
  Value Translate(const nn::Operation& operation) {
    std::vector<Value> in;
    for (const nn::ValueId input : operation.inputs) in.push_back(values_[input]);
    switch (operation.type) {
      case nn::Operation::kInput:
        return Input(operation);
      case nn::Operation::kParameters:
        return NextParameters(operation.count);
      case nn::Operation::kColumns:
        return Columns(in[0], operation.count, operation.width);
      case nn::Operation::kConcat:
        return Concat(in);
      case nn::Operation::kAdd:
        return in[0] + in[1];
      case nn::Operation::kSubtract:
        return in[0] - in[1];
      case nn::Operation::kMultiply:
        return in[0] * in[1];
      case nn::Operation::kAffine:
        return operation.relu ? Node("Relu", {Affine(in)}) : Affine(in);
      case nn::Operation::kRescale: {
        const std::vector<float> shift(operation.shift.begin(), operation.shift.end());
        return in[0] * static_cast<float>(operation.factor) +
               ConstMatrix{shift.data(), 1, shift.size()};
      }
      case nn::Operation::kFold:
        return Reduce("ReduceSum", AsBlocks(in[0], operation.width));
      case nn::Operation::kPairDots:
        return PairDots(
            AsBlocks(in[0], operation.count),
            static_cast<int64_t>(program_.WidthOf(operation.inputs[0]) / operation.count));
      case nn::Operation::kInverseRoot:
        return Node("Reciprocal", {Node("Sqrt", {in[0]})});
      case nn::Operation::kExp:
        return Node("Exp", {in[0]});
      case nn::Operation::kLogSumExp:
        return Unsqueeze(Reduce("ReduceLogSumExp", in[0]), 1);
      case nn::Operation::kReshape:
        return AsRows(in[0], operation.width);
      default:
        CheckFailed("an operation of scoring", __FILE__, __LINE__);
    }
  }

  Value Input(const nn::Operation& operation) {
    Value& made = inputs_[operation.name];
    if (made.empty()) made = make_input_(operation);
    if (first_input_.empty()) first_input_ = made;
    return made;
  }

  Value NextParameters(size_t rows) {
    if (rows == 0) return {};
    if (next_row_ == dense_.front().view().rows) {
      dense_ = dense_.subspan(1);
      next_row_ = 0;
    }
    return graph_.ValueOf(
        dense_.front().view().Rows(std::exchange(next_row_, next_row_ + rows), rows));
  }

  Value Affine(const std::vector<Value>& in) const {
    if (!in[0].empty()) return Node("Gemm", {in[0], in[1], in[2]});
    // The result is the bias alone. Any column times zero gives it a row for each example.
    return Columns(first_input_, 0, 1) * 0.0F + in[2];
  }

  const nn::Program& program_;
  std::span<const MatrixBuffer> dense_;  // The tables that have not been used up.
  size_t next_row_ = 0;
  MakeInput make_input_;
  Graph& graph_;
  std::vector<Value> values_;
  std::map<std::string, Value> inputs_;
  Value first_input_;
};

Value PredictionsOf(const Value& logits, const data::Target& target) {
  if (target.task == data::Task::kMulticlass) return Node("Softmax", {logits});
  if (target.task == data::Task::kBinary) return Node("Sigmoid", {logits});
  return logits * static_cast<float>(target.spread) + static_cast<float>(target.center);
}

void AddPredictions(const Value& logits, const data::Schema& schema, Graph& graph) {
  std::vector<Value> each;
  for (const data::Target& target : schema.targets)
    each.push_back(PredictionsOf(Columns(logits, each.size(), target.outputs()), target));
  const Value all = Concat(each);
  if (schema.outputs() > 1) return graph.Output("predictions", all, schema.outputs());
  graph.Output("predictions", Node("Squeeze", {all, Integers{1}}), kOneValue);
}

}  // namespace

std::string FileOf(const checkpoint::ModelDirectory& directory, bool whole) {
  std::optional<checkpoint::SnapshotReader> reader;
  const checkpoint::Manifest model = directory.Open([&](const checkpoint::Manifest& manifest) {
    reader.emplace(directory.files(), directory.Tables(manifest));
  });
  if (!whole) nn::RequireNoSequences(model.architecture);
  std::vector<MatrixBuffer> dense;
  for (size_t table = model.architecture.sparse_tables(); table < model.tables.size(); ++table)
    dense.push_back(reader.value().ReadDense(table, /*with_state=*/false));
  Graph graph(/*reads_text=*/whole);
  std::optional<ColumnInputs> columns;
  if (whole) columns.emplace(model, reader.value(), graph);
  const auto make_input = [&](const nn::Operation& input) {
    return columns ? columns->LayerInput(input.name) : graph.Input(input.name, kFloat, input.width);
  };
  const data::Schema& schema = model.schema;
  AddPredictions(Translator(nn::Program::Of(model.architecture), dense, make_input, graph).Run(),
                 schema, graph);
  const std::string_view outputs = schema.targets.size() > 1 ? "labels" : "classes";
  return graph.File(schema.outputs() > 1 ? outputs : "", Dump(Json(schema.OutputNames())));
}

}  // namespace rowmill::exports::onnx
