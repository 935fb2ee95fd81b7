#include "nn/lowering/program.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/json_fields.h"
#include "data/schema/schema.h"
#include "nn/layer.h"

namespace rowmill::nn {

Program Program::Of(const Architecture& model) {
  Program program;
  std::vector<ValueId> outputs;
  for (const LayerSpec& layer : model.layers) {
    std::vector<ValueId> inputs;
    for (const Slice& slice : layer.inputs)
      inputs.push_back(program.Columns(outputs[slice.layer], slice.first, slice.width));
    outputs.push_back(layer.kind->lower(model, layer, inputs, program));
  }
  return program;
}

ValueId Program::Append(Operation operation) {
  operations_.push_back(std::move(operation));
  return operations_.size() - 1;
}

ValueId Program::Input(std::string name, size_t width) {
  return Append({.type = Operation::kInput, .width = width, .name = std::move(name)});
}

ValueId Program::SequenceInput(std::string_view kind, size_t field, size_t width) {
  return Input(fmt::format("{}.{}", kind, field), width);
}

ValueId Program::SumSequence(ValueId x) {
  return Fold(Reshape(x, data::kMostHistoryItems * WidthOf(x)), WidthOf(x));
}

ValueId Program::Parameters(size_t rows, size_t width) {
  return Append({.type = Operation::kParameters, .width = width, .count = rows});
}

ValueId Program::Columns(ValueId x, size_t first, size_t width) {
  if (width == WidthOf(x)) return x;
  return Append({.type = Operation::kColumns, .inputs = {x}, .width = width, .count = first});
}

ValueId Program::Concat(std::vector<ValueId> parts) {
  size_t width = 0;
  for (const ValueId part : parts) width += WidthOf(part);
  return Append({.type = Operation::kConcat, .inputs = std::move(parts), .width = width});
}

ValueId Program::Elementwise(Operation::Type type, ValueId a, ValueId b) {
  return Append({.type = type, .inputs = {a, b}, .width = WidthOf(a)});
}

ValueId Program::Affine(ValueId x, ValueId weights, ValueId bias, bool relu) {
  return Append({.type = Operation::kAffine,
                 .inputs = {x, weights, bias},
                 .width = WidthOf(bias),
                 .relu = relu});
}

ValueId Program::Rescale(ValueId x, double factor, std::vector<double> shift) {
  shift.resize(WidthOf(x));
  return Append({.type = Operation::kRescale,
                 .inputs = {x},
                 .width = WidthOf(x),
                 .factor = factor,
                 .shift = std::move(shift)});
}

ValueId Program::Fold(ValueId x, size_t width) {
  if (WidthOf(x) == 0 && width == 0) return x;
  return Append({.type = Operation::kFold, .inputs = {x}, .width = width});
}

ValueId Program::PairDots(ValueId x, size_t block) {
  const size_t blocks = WidthOf(x) / block;
  return Append({.type = Operation::kPairDots,
                 .inputs = {x},
                 .width = blocks * (blocks - 1) / 2,
                 .count = block});
}

ValueId Program::InverseRoot(ValueId x) {
  return Append({.type = Operation::kInverseRoot, .inputs = {x}, .width = WidthOf(x)});
}

ValueId Program::LogSumExp(ValueId x) {
  return Append({.type = Operation::kLogSumExp, .inputs = {x}, .width = 1});
}

ValueId Program::Softmax(ValueId x) {
  const ValueId logarithms = Subtract(x, LogSumExp(x));
  return Append({.type = Operation::kExp, .inputs = {logarithms}, .width = WidthOf(x)});
}

ValueId Program::Reshape(ValueId x, size_t width) {
  return Append({.type = Operation::kReshape, .inputs = {x}, .width = width});
}

// Each of these names is a method of a back end in Python.
static void to_json(Json& json, Operation::Type type) {
  constexpr std::array kNames = {"input",         "parameters",
                                 "columns",       "concat",
                                 "add",           "subtract",
                                 "multiply",      "affine",
                                 "rescale",       "fold",
                                 "pair_dots",     "inverse_root",
                                 "exp",           "log_sum_exp",
                                 "reshape",       "feed",
                                 "weights",       "rows",
                                 "take",          "sum_bags",
                                 "keep_largest",  "softmax_of_bags",
                                 "tile_products", "leaky_relu",
                                 "softplus",      "one_hot",
                                 "bits"};
  json = kNames[type];
}

ROWMILL_JSON_FIELDS(Operation, type, inputs, width, name, count, relu, factor, shift, first,
                    dimension, transposed)

Json Program::ToJson() const { return operations_; }

void RequireNoSequences(const Architecture& model) {
  const auto is_sequence = [](const LayerSpec& layer) { return layer.axis.kind == Axis::kItems; };
  if (std::ranges::any_of(model.layers, is_sequence))
    throw InputError("the layers of a model with --history are exported only --to onnx-full");
}

std::string DescribeForFrameworks(const Architecture& model) {
  RequireNoSequences(model);
  Json json = model.ToJson();
  json["program"] = Program::Of(model).ToJson();
  return Dump(json);
}

}  // namespace rowmill::nn
