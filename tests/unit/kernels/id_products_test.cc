#include "kernels/dense/id_products.h"

#include <deque>

#include "kernels/sparse/rows.h"
#include "support.h"

namespace rowmill {
namespace {

constexpr size_t kExamples = 45;
constexpr size_t kFields = 6;

// Some fields have few ids, and some hardly a repeat.
struct Problem {
  Problem(size_t vector_width, size_t width)
      : dim(vector_width), weights(kFields * dim, width, random), given(kExamples, width, random) {
    for (const size_t ids : {1, 3, 200, 7, 20, 90}) {
      std::vector<uint32_t>& own = positions.emplace_back(kExamples);
      for (uint32_t& position : own) position = static_cast<uint32_t>(random.Below(ids));
      fields.push_back({tables.emplace_back(ids, dim, random).view(), own.data()});
    }
  }

  double Input(size_t example, size_t k) const {
    return tables[k / dim](positions[k / dim][example], k % dim);
  }

  Random random = TestRandom(1);
  size_t dim;
  TestMatrix weights;
  TestMatrix given;
  std::deque<TestMatrix> tables;
  std::deque<std::vector<uint32_t>> positions;
  std::vector<kernels::IdField> fields;
};

constexpr std::array<std::pair<size_t, size_t>, 3> kShapes = {{{16, 16}, {16, 64}, {32, 160}}};

ROWMILL_ON_EVERY_ISA(IdProductsTest);

TEST_P(IdProductsTest, ForwardMatchesTheFormula) {
  for (const auto& [dim, width] : kShapes) {
    for (const bool relu : {false, true}) {
      const Problem p(dim, width);
      Buffer<float> packed(kFields * dim * width);
      kernels::PackIdWeights(p.weights.view(), dim, packed.data());
      kernels::AddIdProducts(p.fields, packed.data(), relu, p.given.view());
      p.given.ExpectNear([&](size_t example, size_t c) {
        double sum = p.given.Before(example, c);
        for (size_t k = 0; k < kFields * p.dim; ++k) sum += p.Input(example, k) * p.weights(k, c);
        return relu ? std::max(sum, 0.0) : sum;
      });
    }
  }
}

TEST_P(IdProductsTest, BackwardMatchesTheFormula) {
  const std::vector<uint32_t> lane_starts = {0, 1, 1, 30, kExamples, kExamples};
  for (const auto& [dim, width] : kShapes) {
    Problem p(dim, width);
    for (size_t f = 0; f < kFields; ++f) {
      const TestMatrix weight_gradient(dim, width, p.random);
      std::vector<uint32_t> counts(kExamples);
      std::vector<uint32_t> positions(kExamples);
      const TestMatrix values(kExamples, dim, p.random);
      const kernels::IdGradients ids{
          .counts = counts.data(), .positions = positions.data(), .values = values.view()};
      kernels::IdProductsBackward(p.fields[f], p.weights.view().Rows(f * dim, dim), p.given.view(),
                                  lane_starts, ids, weight_gradient.view());
      weight_gradient.ExpectNear([&](size_t k, size_t c) {
        double sum = 0;
        for (size_t i = 0; i < kExamples; ++i) sum += p.Input(i, f * p.dim + k) * p.given(i, c);
        return sum;
      });

      const TestMatrix sums(p.fields[f].vectors.rows, dim, p.random);
      for (const size_t first : {0, 1, 30}) {
        kernels::Scatter(ids.values.Rows(first, ids.counts[first]), {&ids.positions[first]},
                         sums.view());
      }
      sums.ExpectNear(
          [&](size_t id, size_t k) {
            double sum = sums.Before(id, k);
            for (size_t i = 0; i < kExamples; ++i) {
              for (size_t c = 0; c < p.given.view().cols && p.positions[f][i] == id; ++c)
                sum += p.given(i, c) * p.weights(f * p.dim + k, c);
            }
            return sum;
          },
          1e-3);
    }
  }
}

}  // namespace
}  // namespace rowmill
