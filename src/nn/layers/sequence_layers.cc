// The layers at the two ends of a sequence of vectors. Between them, layers that work row by row
// treat each item of a list as they would an example.

#include "kernels/elementwise.h"
#include "kernels/messages.h"
#include "kernels/sparse/rows.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

// The vector of each id in a field's lists, in order.
class Items final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    kernels::Pool(VectorsOf(chunk, spec_.axis.index), Ids(chunk), chunk.Value(output_));
  }

  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override {
    if (field == spec_.axis.index)
      kernels::Scatter(chunk.Gradient(output_), Ids(chunk), sums.Cols(0, spec_.width));
  }

 private:
  kernels::Bags Ids(const Chunk& chunk) const {
    return {chunk.BagsOf(spec_.axis.index).Positions(chunk.count).data()};
  }
};

// The sum of each example's sequence.
class SumItems final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    const Matrix out = chunk.Value(output_);
    kernels::Zero(out);
    for (size_t i = 0; i < chunk.count; ++i)
      kernels::AddRows(chunk.Example(i).Value(spec_.inputs[0]), out[i]);
  }

  void Backward(const Chunk& chunk) override {
    for (size_t i = 0; i < chunk.count; ++i) {
      const Matrix items = chunk.Example(i).Gradient(spec_.inputs[0]);
      const ConstMatrix repeated{
          .data = chunk.Gradient(output_)[i], .rows = items.rows, .cols = items.cols, .stride = 0};
      kernels::Add(repeated, items);
    }
  }
};

ValueId LowerItems(const LayerSpec& layer, const std::vector<ValueId>& /*inputs*/,
                   StepProgram& program) {
  const size_t field = layer.axis.index;
  const ValueId rows = program.Gather(
      program.RowsOf(program.model().fields[field].table), program.DimensionOf(layer.axis),
      [field](const Chunk& chunk) { return chunk.BagsOf(field).Positions(chunk.count).data(); });
  return program.Columns(rows, 0, layer.width);
}

ValueId LowerSumOfItems(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                        StepProgram& program) {
  const Axis items = program.model().layers[layer.inputs[0].layer].axis;
  return program.SumBags(inputs[0], program.ExampleOfItems(items), StepProgram::kExamples);
}

}  // namespace

const LayerKind kItemsLayer{
    .name = "items",
    .fits =
        [](const Architecture& model, const LayerSpec& layer) {
          if (layer.axis.kind != Axis::kItems || layer.axis.index >= model.fields.size())
            return false;
          const FieldSpec field = model.fields[layer.axis.index];
          return field.reduction != FieldSpec::Reduction::kOne && KeepsWidth(layer, 0) &&
                 layer.width == model.table_dims[field.table];
        },
    .make = MakeLayer<Items>,
    .lower =
        [](const Architecture& /*model*/, const LayerSpec& layer,
           const std::vector<ValueId>& /*inputs*/, Program& program) {
          return program.SequenceInput("items", layer.axis.index, layer.width);
        },
    .lower_step = LowerItems,
    .feeds_tables = true,
    .takes_items = true};

const LayerKind kSumItemsLayer{.name = "sum_items",
                               .fits = [](const Architecture& /*model*/,
                                          const LayerSpec& layer) { return KeepsWidth(layer, 1); },
                               .make = MakeLayer<SumItems>,
                               .lower =
                                   [](const Architecture& model, const LayerSpec& layer,
                                      const std::vector<ValueId>& inputs, Program& program) {
                                     const size_t field =
                                         model.layers[layer.inputs[0].layer].axis.index;
                                     return program.SumSequence(program.Multiply(
                                         inputs[0], program.SequenceInput("is_item", field, 1)));
                                   },
                               .lower_step = LowerSumOfItems,
                               .joins_axes = true};

}  // namespace rowmill::nn
