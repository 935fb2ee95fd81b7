#include "nn/layers/linear.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "kernels/sparse/rows.h"
#include "nn/dense_math.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {

namespace {

// How many of the last fields a layer reads from the tables' rows, as it does unless the input
// layer gathers their vectors.
size_t FieldsReadInPlace(const LayerSetup& setup) {
  const Slice input = setup.model.layers[setup.index].inputs[0];
  if (setup.gathers || !ReadsVectors(setup.model, input)) return 0;
  return setup.model.fields.size() - input.first / setup.model.dim;
}

// Its parameters are a block of rows for each field that it reads in place, a row for each other
// input, and the bias.
class Linear final : public Layer {
 public:
  explicit Linear(const LayerSetup& setup);

  std::vector<RowRange> Tiles() const override;
  void MakeRoom(bool for_backward) override {
    id_weights_.resize(id_width() * spec_.width);
    rest_.MakeRoom(for_backward && input_learns_);
  }
  void Prepare(ConstMatrix parameters, RowRange tile, bool for_backward) override;

  void Forward(const Chunk& chunk) override;
  void Backward(const Chunk& chunk) override;
  void AddLaneGradient(const Chunk& lane, Matrix sums) const override {
    rest_.AddGradient(Matching(lane, lane.Value(input_)), lane.Gradient(output_), sums);
  }

  void BeginBatch(const Chunk& whole_batch) override;
  void BeginGroup(const Chunk& group) const override;
  size_t gradient_parts() const override { return input_parts() + 1 + fields_; }
  void Gradient(size_t part, const Chunk& group, Matrix out) override;
  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override;

 private:
  size_t first_field() const { return model_.fields.size() - fields_; }
  size_t id_width() const { return fields_ * model_.dim; }
  size_t input_parts() const { return DivideUp(input_.width, kernels::kTransposedCols); }
  void FieldGradient(size_t index, const Chunk& group, std::span<const uint32_t> lane_starts,
                     Matrix out);

  const kernels::Precision precision_;
  const bool undoes_relu_;  // In its own backward pass.

  const size_t fields_;
  Buffer<float> id_weights_;
  // Each of those fields' kernels::IdGradients, one below the other.
  Buffer<uint32_t> id_counts_;
  Buffer<uint32_t> id_positions_;
  MatrixBuffer id_gradients_;

  // The rest of its input.
  const Slice input_;
  const bool input_learns_;
  LinearWeights rest_;
};

Linear::Linear(const LayerSetup& setup)
    : Layer(setup),
      // Rounded gradients are packed in pairs of rows, which sequences of any length would split.
      precision_(spec_.axis.kind == Axis::kItems
                     ? kernels::Precision::kFp32
                     : kernels::PrecisionFor(setup.precision, spec_.width)),
      undoes_relu_(spec_.relu && !HasGradientInPlace(model_, setup.index)),
      fields_(FieldsReadInPlace(setup)),
      input_(spec_.inputs[0].Sub(id_width(), spec_.inputs[0].width - id_width())),
      input_learns_(Learns(model_, input_)),
      rest_(input_.width, spec_.width, precision_) {}

std::vector<RowRange> Linear::Tiles() const {
  constexpr size_t kTileWeights = 8192;
  std::vector<RowRange> tiles;
  const auto cut = [&](size_t begin, size_t end, size_t multiple) {
    const size_t rows = RoundUp(DivideUp(kTileWeights, spec_.width), multiple);
    for (size_t first = begin; first < end; first += rows)
      tiles.push_back({first, std::min(rows, end - first)});
  };
  if (fields_ != 0) cut(0, id_width(), model_.dim);
  cut(id_width(), id_width() + input_.width + 1, rest_.cut_multiple());
  return tiles;
}

void Linear::Prepare(ConstMatrix parameters, RowRange tile, bool for_backward) {
  if (tile.first < id_width()) {
    kernels::PackIdWeights(parameters.Rows(tile.first, tile.count), model_.dim,
                           &id_weights_[tile.first * spec_.width]);
  } else {
    rest_.Pack(parameters.Rows(id_width(), input_.width + 1), tile.first - id_width(), tile.count,
               for_backward && input_learns_);
  }
}

void Linear::Forward(const Chunk& chunk) {
  const Matrix out = chunk.Value(output_);
  rest_.Forward(Matching(chunk, chunk.Value(input_)), spec_.relu && fields_ == 0, out);
  if (fields_ != 0)
    kernels::AddIdProducts(IdsFrom(chunk, first_field()), id_weights_.data(), spec_.relu, out);
}

void Linear::Backward(const Chunk& chunk) {
  const Matrix delta = chunk.Gradient(output_);
  if (undoes_relu_) kernels::ReluBackward(chunk.Value(output_), delta);
  Activation& own = chunk.activations[output_.layer];
  if (chunk.sampled == nullptr)
    own.packed_gradients.Pack(delta, chunk.RowsOn(spec_.axis).first - own.first_packed_row);
  if (input_learns_) rest_.AddInputGradient(delta, Matching(chunk, chunk.Gradient(input_)));
}

void Linear::BeginBatch(const Chunk& whole_batch) {
  id_counts_.resize(fields_ * whole_batch.count);
  id_positions_.resize(fields_ * whole_batch.count);
  id_gradients_.Resize(fields_ * whole_batch.count, model_.dim);
}

void Linear::BeginGroup(const Chunk& group) const {
  const RowRange rows = group.RowsOn(spec_.axis);
  Activation& own = group.activations[output_.layer];
  own.packed_gradients.Resize(rows.count, spec_.width, precision_);
  own.first_packed_row = rows.first;
}

void Linear::Gradient(size_t part, const Chunk& group, Matrix out) {
  std::vector<uint32_t> lane_starts;
  for (uint32_t lane = 0; lane <= group.lanes.size(); ++lane)
    lane_starts.push_back(static_cast<uint32_t>(group.Lanes({0, lane}).RowsOn(spec_.axis).count));
  if (part > input_parts()) return FieldGradient(part - input_parts() - 1, group, lane_starts, out);

  // The bias is the weight of an input that is always 1.
  static constexpr float kOne = 1;
  const size_t first = std::min(part * kernels::kTransposedCols, input_.width);
  const size_t count = std::min(kernels::kTransposedCols, input_.width - first);
  const ConstMatrix inputs =
      count == 0 ? ConstMatrix{.data = &kOne, .rows = lane_starts.back(), .cols = 1, .stride = 0}
                 : group.Value(input_.Sub(first, count));
  kernels::TransposedProduct(inputs, group.activations[output_.layer].packed_gradients, lane_starts,
                             out.Rows(id_width() + first, inputs.cols));
}

void Linear::FieldGradient(size_t index, const Chunk& group, std::span<const uint32_t> lane_starts,
                           Matrix out) {
  const size_t first_row = index * model_.dim;
  const size_t place = index * group.batch.examples + group.first;
  kernels::IdProductsBackward(IdsOf(group, first_field() + index),
                              group.weights[table_].view().Rows(first_row, model_.dim),
                              group.Gradient(output_), lane_starts,
                              {.counts = id_counts_.data() + place,
                               .positions = id_positions_.data() + place,
                               .values = id_gradients_.view().Rows(place, group.count)},
                              out.Rows(first_row, model_.dim));
}

void Linear::AddToTable(const Chunk& chunk, size_t field, Matrix sums) const {
  if (field < first_field() || chunk.count == 0) return;
  const size_t place = (field - first_field()) * chunk.batch.examples + chunk.first;
  kernels::Scatter(id_gradients_.view().Rows(place, id_counts_[place]), {&id_positions_[place]},
                   sums.Cols(0, model_.dim));
}

}  // namespace

const LayerKind kLinearLayer{
    .name = "linear",
    .fits = [](const Architecture& /*model*/,
               const LayerSpec& layer) { return layer.inputs.size() == 1; },
    .make = MakeLayer<Linear>,
    .lower =
        [](const Architecture& /*model*/, const LayerSpec& layer,
           const std::vector<ValueId>& inputs, Program& program) {
          const ValueId weights = program.Parameters(layer.inputs[0].width, layer.width);
          return program.Affine(inputs[0], weights, program.Parameters(1, layer.width), layer.relu);
        },
    .parameters =
        [](const LayerSpec& layer) {
          // A row for each input, and then the bias.
          const size_t rows = layer.inputs[0].width + 1;
          return ParameterShape{.rows = rows,
                                .initial_range = 1 / std::sqrt(static_cast<float>(rows))};
        },
    .takes_items = true};

bool CanReadTables(const Architecture& model, const LayerSpec& linear,
                   kernels::Precision precision) {
  const Slice input = linear.inputs[0];
  // Where bf16 products are worth asking for, they take half the time as it is.
  return precision == kernels::Precision::kFp32 && model.dim % kernels::kIdUnit == 0 &&
         linear.width % kernels::kIdUnit == 0 && input.first % model.dim == 0 &&
         input.first + input.width >= model.vectors_width();
}

}  // namespace rowmill::nn
