// The blocks from which click models are put together.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "data/schema/schema.h"
#include "models/ranking/click_models.h"
#include "nn/architecture.h"

namespace rowmill::models {

// Adds layers to an architecture. Each method returns the new layer's whole output.
class LayerBuilder {
 public:
  // `schema` must outlive it. The untrained model gives about `priors`, one for each output.
  LayerBuilder(const data::Schema& schema, const std::vector<size_t>& table_dims,
               std::vector<double> priors);

  size_t dim() const { return model_.dim; }
  size_t outputs() const { return outputs_; }
  nn::Slice input() const { return input_; }
  nn::Slice vectors() const { return input_.Sub(0, model_.vectors_width()); }
  nn::Slice dense_features() const { return input_.Sub(vectors().width, model_.dense_features); }
  // DeepFM's tower skips the vectors of the numeric columns' ranges, which come first.
  nn::Slice input_without_ranges() const {
    return input_.Sub(range_fields_ * model_.dim, input_.width - range_fields_ * model_.dim);
  }

  nn::Slice Add(nn::LayerSpec layer) { return model_.Append(std::move(layer)); }

  nn::Slice Linear(nn::Slice input, size_t width, std::string table, bool relu = false);
  // One part alone needs no layer.
  nn::Slice Concat(const std::vector<nn::Slice>& parts);
  // The tower that --hidden describes. With several labels, its last layer is the experts'.
  nn::Slice Deep(nn::Slice input, const ModelOptions& options);
  // From a tower, and from what may stand `beside` it. Each of several labels has a gate that mixes
  // the tower's experts for it, as in MMoE.
  nn::Slice Output(nn::Slice tower, std::optional<nn::Slice> beside = std::nullopt);
  // A factorisation machine's term.
  nn::Slice Pairs();
  // The terms' sum is a label's logit. For one that implies another, it is that given the other, as
  // in ESMM.
  nn::Architecture Finish(std::vector<nn::Slice> terms);

 private:
  size_t experts() const;
  nn::Slice LogitOf(size_t label, nn::Slice sum);
  nn::Slice WithHistories(nn::Slice input);
  nn::Axis AxisOf(nn::Slice input) const { return model_.layers[input.layer].axis; }

  nn::Architecture model_;
  const data::Schema& schema_;
  const std::vector<double> priors_;
  size_t outputs_;
  size_t range_fields_;
  nn::Slice input_;
  nn::Slice gate_input_;  // What the experts read.
};

}  // namespace rowmill::models
