// A small network with random weights and a batch for it, whose gradients can be checked.
#pragma once

#include <cmath>
#include <vector>

#include "models/ranking/click_models.h"
#include "nn/layer_kinds.h"
#include "nn/network.h"
#include "support.h"

namespace rowmill {

class NetworkFixture {
 protected:
  static constexpr size_t kExamples = 13;
  static constexpr size_t kDistinct = 4;

  // The batch has repeated ids, lists, empty lists and example weights.
  void Fill(nn::Architecture architecture, const data::Schema& schema) {
    architecture_ = std::move(architecture);
    for (const table::TableSpec& table : models::TablesFor(architecture_, schema, 0, {}, {})) {
      Randomise(weights_.emplace_back(), table.is_dense() ? table.dense_rows : kDistinct,
                table.width);
    }
    batch_.examples = kExamples;
    batch_.lane_starts = {0, 4, 4, 9, kExamples};
    Randomise(batch_.dense_features, kExamples, architecture_.dense_features);
    batch_.labels.Resize(kExamples, schema.targets.size());
    for (size_t i = 0; i < kExamples; ++i) {
      batch_.labels.view()[i][0] =
          static_cast<float>(random_.Below(schema.target().task == data::Task::kBinary ? 2 : 3));
      batch_.weights.push_back(static_cast<float>(random_.Uniform()));
    }
    for (const nn::FieldSpec& field : architecture_.fields) {
      data::FieldIds& ids = batch_.fields.emplace_back();
      const bool is_list = field.reduction != nn::FieldSpec::Reduction::kOne;
      if (is_list) ids.offsets.push_back(0);
      for (size_t i = 0; i < kExamples; ++i) {
        for (size_t count = is_list ? i % 4 : 1; count > 0; --count) {
          ids.positions.push_back(random_.Below(kDistinct));
          if (is_list) ids.factors.push_back(static_cast<float>(0.7 * random_.Normal()));
        }
        if (is_list) ids.offsets.push_back(ids.positions.size());
      }
    }
  }

  void Randomise(MatrixBuffer& matrix, size_t rows, size_t cols) {
    matrix.Resize(rows, cols);
    std::generate_n(matrix.view().data, rows * cols,
                    [&] { return static_cast<float>(0.4 * random_.Normal()); });
  }

  std::vector<float> Gradients(int threads) {
    ThreadPool pool(threads);
    std::vector<MatrixBuffer> gradients;
    nn::Network(architecture_, pool).Train(batch_, weights_, {}, gradients);
    std::vector<float> flat;
    for (const MatrixBuffer& table : gradients)
      flat.insert(flat.end(), table.view().data, table.view()[table.view().rows]);
    return flat;
  }

  nn::Slice Logits() const {
    return {.layer = architecture_.layers.size() - 1, .width = architecture_.outputs()};
  }

  // Compares the gradient with differences of the loss that training reports.
  void ExpectSlopesOfTheTrainingLoss() {
    ThreadPool pool(1);
    nn::Network network(architecture_, pool);
    std::vector<MatrixBuffer> unused;
    ExpectSlopes([&] { return network.Train(batch_, weights_, {}, unused); });
    EXPECT_EQ(Gradients(1), Gradients(3));
  }

  void ExpectSlopes(FunctionRef<double()> loss) {
    const auto loss_with = [&](float& weight, float step) {
      const float saved = std::exchange(weight, weight + step);
      const double changed = loss();
      weight = saved;
      return changed;
    };
    const std::vector<float> analytic = Gradients(1);
    size_t index = 0;
    for (MatrixBuffer& table : weights_) {
      double largest = 0;
      for (float& weight : std::span(table.view().data, table.view().rows * table.view().cols)) {
        // A step that straddles a ReLU's kink gives a wrong slope, and a shorter or one-sided one
        // then does not.
        const double expected = analytic[index++];
        double error = HUGE_VAL;
        for (const float step : {0x1p-7F, 0x1p-9F, 0x1p-11F}) {
          for (const auto& [up, down] : {std::pair{step, -step}, {step, 0.0F}, {0.0F, -step}}) {
            const double slope = (loss_with(weight, up) - loss_with(weight, down)) / (up - down);
            error = std::min(error, std::abs(slope - expected));
          }
        }
        ASSERT_LT(error, 1e-3 * (1 + std::abs(expected))) << "weight " << index - 1;
        largest = std::max(largest, std::abs(expected));
      }
      EXPECT_GT(largest, 0.01) << "a table with no gradient checks nothing";
    }
  }

  Random random_ = TestRandom(1);
  nn::Architecture architecture_;
  std::vector<MatrixBuffer> weights_;
  data::Batch batch_;
};

}  // namespace rowmill
