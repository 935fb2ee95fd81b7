#include "nn/layer.h"

#include <numeric>

#include "nn/layer_kinds.h"
#include "table/lane_sum.h"

namespace rowmill::nn {
namespace {

class ParameterGradients final : public table::LaneGradients {
 public:
  ParameterGradients(const Layer& layer, const Chunk& group, size_t rows)
      : layer_(layer), group_(group), every_row_(rows) {
    std::iota(every_row_.begin(), every_row_.end(), 0);
  }

  void AddLane(uint32_t lane, Matrix sums) const override {
    layer_.AddLaneGradient(group_.Lanes({lane, lane + 1}), sums);
  }

  void ForEachTouched(LaneRange /*lanes*/,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override {
    visit(every_row_);
  }

 private:
  const Layer& layer_;
  const Chunk& group_;
  std::vector<uint32_t> every_row_;
};

}  // namespace

void Layer::Gradient(size_t /*part*/, const Chunk& group, Matrix out) {
  table::SumLanes(ParameterGradients(*this, group, out.rows), group.lanes.size(), out);
}

bool Learns(const Architecture& model, Slice input) {
  const LayerKind* kind = model.layers[input.layer].kind;
  return kind == &kInputLayer ? ReadsVectors(model, input) : kind != &kDenseFeaturesLayer;
}

bool HasGradientInPlace(const Architecture& model, size_t layer) {
  const auto only_reader = [&](size_t of) -> const LayerSpec* {
    const auto reads_it = [&](const LayerSpec& reader) {
      return std::ranges::count(reader.inputs, of, &Slice::layer) != 0;
    };
    if (std::ranges::count_if(model.layers, reads_it) != 1) return nullptr;
    return &*std::ranges::find_if(model.layers, reads_it);
  };
  const LayerSpec& spec = model.layers[layer];
  if (spec.kind == &kDropoutLayer) return HasGradientInPlace(model, spec.inputs[0].layer);
  if (spec.kind != &kLinearLayer || !spec.relu) return false;
  const LayerSpec* reader = only_reader(layer);
  if (reader != nullptr && reader->kind == &kDropoutLayer)
    reader = only_reader(static_cast<size_t>(reader - model.layers.data()));
  return reader != nullptr && reader->kind == &kNeighbourSumLayer;
}

}  // namespace rowmill::nn
