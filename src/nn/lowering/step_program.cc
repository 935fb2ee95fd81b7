#include "nn/lowering/step_program.h"

#include <algorithm>
#include <utility>

#include "nn/head.h"
#include "nn/layer.h"

namespace rowmill::nn {
namespace {

size_t EntriesOf(kernels::Bags bags, size_t count) {
  return bags.offsets == nullptr ? count : bags.offsets[count] - bags.offsets[0];
}

// Sets each entry's row of `out` to its bag.
void NameOwners(const uint32_t* offsets, size_t bags, Placement owner, IndexMatrix out) {
  for (size_t bag = 0, entry = 0; bag < bags; ++bag) {
    const size_t end = offsets == nullptr ? bag + 1 : offsets[bag + 1] - offsets[0];
    for (; entry < end; ++entry) out[entry][0] = owner(bag);
  }
}

}  // namespace

StepProgram::StepProgram(const Architecture& model, std::vector<size_t> group_of_table,
                         const std::vector<size_t>& group_widths)
    : model_(model), group_of_table_(std::move(group_of_table)) {
  DimensionOf(Axis());
  for (size_t group = 0; group < group_widths.size(); ++group)
    weights_.push_back(
        Append({.type = Operation::kWeights, .width = group_widths[group], .count = group}));
  for (const LayerSpec& layer : model.layers) layer_values_.push_back(LowerLayer(layer));
  for (const auto& head : model.heads) losses_.push_back(head->Lower(*this));
}

ValueId StepProgram::LowerLayer(const LayerSpec& layer) {
  std::vector<ValueId> inputs(layer.inputs.size());
  std::ranges::transform(layer.inputs, inputs.begin(), [&](Slice slice) {
    const Axis from = model_.layers[slice.layer].axis;
    return layer.kind->joins_axes ? Value(slice) : Matching(Value(slice), from, layer.axis);
  });
  table_ = layer.table_index;
  taken_rows_ = 0;
  return layer.kind->lower_step != nullptr ? layer.kind->lower_step(layer, inputs, *this)
                                           : layer.kind->lower(model_, layer, inputs, *this);
}

Dimension StepProgram::NewDimension(CountRows count) {
  dimensions_.push_back(std::move(count));
  return dimensions_.size() - 1;
}

Dimension StepProgram::DimensionOf(Axis axis) {
  if (!axes_.contains(axis))
    axes_[axis] = NewDimension([axis](const Chunk& chunk) { return chunk.RowsOn(axis).count; });
  return axes_[axis];
}

template <class T>
ValueId StepProgram::AddFeed(Feed feed, std::function<void(const FedLane&, MatrixView<T>)> fill) {
  const size_t width = feed.width;
  feed.fill = [fill = std::move(fill), dimension = feed.dimension, width](const FedLane& lane,
                                                                          void* all) {
    const RowRange own = lane.rows[dimension];
    fill(lane, {static_cast<T*>(all) + own.first * width, own.count, width});
  };
  feeds_.push_back(std::move(feed));
  return Append({.type = Operation::kFeed, .width = width, .count = feeds_.size() - 1});
}

ValueId StepProgram::Floats(Dimension dimension, size_t width,
                            std::function<void(const FedLane&, Matrix)> fill) {
  return AddFeed({.type = Feed::kFloats, .dimension = dimension, .width = width}, std::move(fill));
}

ValueId StepProgram::Indexes(Dimension dimension, size_t width,
                             std::function<void(const FedLane&, IndexMatrix)> fill) {
  return AddFeed({.type = Feed::kIndexes, .dimension = dimension, .width = width}, std::move(fill));
}

ValueId StepProgram::Owners(Dimension dimension, size_t width,
                            std::function<void(const FedLane&, IndexMatrix)> fill) {
  return AddFeed({.type = Feed::kOwners, .dimension = dimension, .width = width}, std::move(fill));
}

ValueId StepProgram::ExampleOfItems(Axis items) {
  if (!examples_of_items_.contains(items)) {
    examples_of_items_[items] =
        Owners(DimensionOf(items), 1, [items](const FedLane& lane, IndexMatrix out) {
          const Chunk& chunk = lane.chunk;
          NameOwners(&chunk.batch.fields[items.index].offsets[chunk.first], chunk.count,
                     lane.On(kExamples), out);
        });
  }
  return examples_of_items_[items];
}

ValueId StepProgram::Parameters(size_t rows, size_t width) {
  return Append({.type = Operation::kRows,
                 .inputs = {weights_[group_of_table_[table_]]},
                 .width = width,
                 .count = rows,
                 .first = std::exchange(taken_rows_, taken_rows_ + rows)});
}

ValueId StepProgram::Value(Slice slice) {
  return Columns(layer_values_[slice.layer], slice.first, slice.width);
}

StepProgram::Source StepProgram::RowsOf(size_t table) const {
  return {weights_[group_of_table_[table]],
          [table](const FedLane& lane) { return Placement{.places = lane.places[table].data()}; }};
}

StepProgram::Source StepProgram::RowsOf(ValueId values, Dimension dimension) {
  return {values, [dimension](const FedLane& lane) { return lane.On(dimension); }};
}

ValueId StepProgram::Matching(ValueId x, Axis from, Axis axis) {
  if (from == axis) return x;
  const Dimension earlier = DimensionOf(from);
  return Take(x, Indexes(DimensionOf(axis), 1, [earlier](const FedLane& lane, IndexMatrix out) {
                for (size_t i = 0; i < out.rows; ++i) out[i][0] = lane.On(earlier)(i);
              }));
}

ValueId StepProgram::Take(ValueId x, ValueId indexes) {
  return Append(
      {.type = Operation::kTake, .inputs = {x, indexes}, .width = WidthOf(x) * WidthOf(indexes)});
}

ValueId StepProgram::Gather(const Source& source, Dimension dimension, FindRows rows) {
  const auto fill = [source, find = std::move(rows)](const FedLane& lane, IndexMatrix out) {
    const uint32_t* own = find(lane.chunk);
    const Placement place = source.placement(lane);
    for (size_t i = 0; i < out.rows; ++i) out[i][0] = place(own[i]);
  };
  return Take(source.values, Indexes(dimension, 1, fill));
}

StepProgram::Lists StepProgram::ListsOf(const Source& source, Dimension bags,
                                        const FindBags& find) {
  const Dimension entries = NewDimension([find, count = dimensions_[bags]](const Chunk& chunk) {
    return EntriesOf(find(chunk), count(chunk));
  });
  const auto places = [=](const FedLane& lane, IndexMatrix out) {
    std::ranges::transform(find(lane.chunk).Positions(lane.rows[bags].count), out.data,
                           source.placement(lane));
  };
  const auto owners = [=](const FedLane& lane, IndexMatrix out) {
    NameOwners(find(lane.chunk).offsets, lane.rows[bags].count, lane.On(bags), out);
  };
  const auto factors = [=](const FedLane& lane, Matrix out) {
    const kernels::Bags own = find(lane.chunk);
    own.factors == nullptr ? std::fill_n(out.data, out.rows, 1.0F)
                           : std::copy_n(own.factors + own.offsets[0], out.rows, out.data);
  };
  return {.bags = bags,
          .entries = entries,
          .places = Indexes(entries, 1, places),
          .owners = Owners(entries, 1, owners),
          .factors = Floats(entries, 1, factors)};
}

ValueId StepProgram::Entries(ValueId x, const Lists& lists) {
  return Multiply(Take(x, lists.places), lists.factors);
}

ValueId StepProgram::Pool(const Source& source, Dimension bags, const FindBags& find) {
  const Lists lists = ListsOf(source, bags, find);
  return SumBags(Entries(source.values, lists), lists.owners, bags);
}

ValueId StepProgram::SumBags(ValueId x, ValueId owners, Dimension bags, size_t rows_for_each) {
  return Append({.type = Operation::kSumBags,
                 .inputs = {x, owners},
                 .width = WidthOf(x),
                 .count = rows_for_each,
                 .dimension = bags});
}

ValueId StepProgram::KeepLargest(ValueId x, ValueId owners, Dimension bags) {
  return Append({.type = Operation::kKeepLargest,
                 .inputs = {x, owners},
                 .width = WidthOf(x),
                 .dimension = bags});
}

ValueId StepProgram::SoftmaxOfBags(ValueId x, ValueId owners, Dimension bags, bool has_zero) {
  return Append({.type = Operation::kSoftmaxOfBags,
                 .inputs = {x, owners},
                 .width = WidthOf(x),
                 .count = has_zero ? 1U : 0U,
                 .dimension = bags});
}

ValueId StepProgram::TileProducts(ValueId a, ValueId b, size_t rows, bool transposed) {
  return Append({.type = Operation::kTileProducts,
                 .inputs = {a, b},
                 .width = WidthOf(b) / (WidthOf(a) / rows),
                 .count = rows,
                 .transposed = transposed});
}

ValueId StepProgram::LeakyRelu(ValueId x, double leak) {
  return Append(
      {.type = Operation::kLeakyRelu, .inputs = {x}, .width = WidthOf(x), .factor = leak});
}

ValueId StepProgram::Softplus(ValueId x) {
  return Append({.type = Operation::kSoftplus, .inputs = {x}, .width = WidthOf(x)});
}

ValueId StepProgram::OneHot(ValueId indexes, size_t width) {
  return Append({.type = Operation::kOneHot, .inputs = {indexes}, .width = width});
}

ValueId StepProgram::Bits(ValueId words, size_t width) {
  return Append({.type = Operation::kBits, .inputs = {words}, .width = width});
}

}  // namespace rowmill::nn
