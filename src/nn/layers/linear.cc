#include "nn/layers/linear.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "kernels/rows.h"
#include "nn/dense_math.h"
#include "nn/layer_kinds.h"

namespace rowmill {

namespace {

// Unless the input layer gathers the fields' vectors, it reads them from the tables' rows.
class Linear final : public Layer {
 public:
  explicit Linear(const LayerSetup& setup);

  void PrepareForward(ConstMatrix parameters) override {
    kernels::PackIdWeights(parameters.Rows(0, id_width()), model_.dim, id_weights_);
    rest_.PackForward(parameters.Rows(id_width(), input_.width + 1), precision_);
  }
  void PrepareBackward(ConstMatrix parameters) override {
    if (input_learns_)
      rest_.PackBackward(parameters.Rows(id_width(), input_.width + 1), precision_);
  }

  void Forward(const Chunk& chunk) override;
  void Backward(const Chunk& chunk) override;

  void AddLaneGradient(const Chunk& lane, Matrix sums) const override {
    rest_.AddGradient(Matching(lane, lane.Value(input_)), lane.Gradient(output_), sums);
  }

  void BeginBatch(const Chunk& whole_batch) override;
  size_t gradient_parts() const override;
  Matrix Gradient(size_t part, const Chunk& whole_batch, Matrix out) const override;
  Matrix FieldGradient(size_t field, const Chunk& whole_batch, Matrix out) override;
  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override;

 private:
  bool Reads(size_t field) const { return field - first_field_ < id_gradients_.size(); }
  size_t id_width() const { return id_gradients_.size() * model_.dim; }

  kernels::Precision precision_;

  // The fields that it reads from the tables. Their weights come first.
  size_t first_field_ = 0;
  std::vector<kernels::IdGradients> id_gradients_;
  Buffer<float> id_weights_;

  // The rest of its input.
  Slice input_;
  bool input_learns_ = false;
  LinearWeights rest_;
  bool undoes_relu_;  // In its own backward pass.

  // For a click batch: the gradient before the ReLU, and where each lane's rows of it begin.
  kernels::PackedMatrix deltas_;
  std::vector<uint32_t> lane_starts_;
};

Linear::Linear(const LayerSetup& setup)
    : Layer(setup),
      // Rounded deltas are packed in pairs of rows, which sequences of any length would split.
      precision_(spec_.axis.kind == Axis::kItems
                     ? kernels::Precision::kFp32
                     : kernels::PrecisionFor(setup.precision, spec_.width)),
      input_(spec_.inputs[0]),
      undoes_relu_(spec_.relu && !HasGradientInPlace(model_, setup.index)) {
  if (!setup.gathers && ReadsVectors(model_, input_)) {
    first_field_ = input_.first / model_.dim;
    id_gradients_.resize(model_.fields.size() - first_field_);
    input_ = input_.Sub(id_width(), input_.width - id_width());
  }
  input_learns_ = Learns(model_, input_);
}

void Linear::Forward(const Chunk& chunk) {
  const Matrix out = chunk.Value(output_);
  rest_.Forward(Matching(chunk, chunk.Value(input_)), spec_.relu && id_width() == 0, out);
  if (id_width() == 0) return;
  kernels::AddIdProducts(IdsFrom(chunk, first_field_), id_weights_.data(), spec_.relu, out);
}

void Linear::Backward(const Chunk& chunk) {
  const Matrix delta = chunk.Gradient(output_);
  if (undoes_relu_) kernels::ReluBackward(chunk.Value(output_), delta);
  if (chunk.graph == nullptr) deltas_.Pack(delta, chunk.RowsOn(spec_.axis).first);
  if (input_learns_) rest_.AddInputGradient(delta, Matching(chunk, chunk.Gradient(input_)));
}

void Linear::BeginBatch(const Chunk& whole_batch) {
  lane_starts_.clear();
  for (const uint32_t start : whole_batch.batch.lane_starts)
    lane_starts_.push_back(
        static_cast<uint32_t>(whole_batch.Examples(0, start).RowsOn(spec_.axis).count));
  deltas_.Resize(lane_starts_.back(), spec_.width, precision_);
}

size_t Linear::gradient_parts() const {
  return DivideUp(input_.width, kernels::kTransposedCols) + 1;
}

Matrix Linear::Gradient(size_t part, const Chunk& whole_batch, Matrix out) const {
  // The bias is the weight of an input that is always 1.
  static constexpr float kOne = 1;
  const size_t first = std::min(part * kernels::kTransposedCols, input_.width);
  const size_t count = std::min(kernels::kTransposedCols, input_.width - first);
  const ConstMatrix inputs = count == 0 ? ConstMatrix{&kOne, deltas_.rows(), 1, 0}
                                        : whole_batch.Value(input_.Sub(first, count));
  const Matrix rows = out.Rows(id_width() + first, inputs.cols);
  kernels::TransposedProduct(inputs, deltas_, lane_starts_, rows);
  return rows;
}

Matrix Linear::FieldGradient(size_t field, const Chunk& whole_batch, Matrix out) {
  if (!Reads(field)) return {};
  const size_t first = (field - first_field_) * model_.dim;
  kernels::IdProductsBackward(IdsOf(whole_batch, field),
                              whole_batch.weights[table_].view().Rows(first, model_.dim),
                              whole_batch.Gradient(output_), whole_batch.batch.lane_starts,
                              id_gradients_[field - first_field_], out.Rows(first, model_.dim));
  return out.Rows(first, model_.dim);
}

void Linear::AddToTable(const Chunk& chunk, size_t field, Matrix sums) const {
  if (!Reads(field) || chunk.count == 0) return;
  const kernels::IdGradients& ids = id_gradients_[field - first_field_];
  kernels::Scatter(ids.values.view().Rows(chunk.first, ids.counts[chunk.first]),
                   {&ids.positions[chunk.first]}, sums.Cols(0, model_.dim));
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

}  // namespace rowmill
