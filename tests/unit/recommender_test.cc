#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/interactions/catalogue_builder.h"
#include "eval/retrieval/exact_search.h"
#include "kernels/dropout.h"
#include "kernels/elementwise.h"
#include "models/retrieval/step_sampler.h"
#include "nn/network.h"
#include "serve/item_index.h"
#include "support.h"

namespace rowmill {
namespace {

// One step on a random log, with weights that depend on the key alone.
class TowerTrial {
 public:
  static constexpr size_t kItems = 30;

  TowerTrial(bool has_times, int64_t negatives) : catalogue_(RandomCatalogue(has_times)) {
    model_.options = {.dim = 6, .negatives = negatives, .temperature = 0.5};
    model_.has_times = has_times;
  }

  void Sample(uint64_t epoch, size_t examples) {
    const models::StepSampler sampler(model_, catalogue_, catalogue_.histories,
                                      models::ExamplesIn(catalogue_, catalogue_.histories, 0),
                                      {.batch = examples, .lanes = 2, .shuffle_epoch = epoch});
    sampler.MakeStep(0, batch);
    const std::vector<table::TableSpec> specs = model_.TablesFor(0, {}, {});
    weights.resize(specs.size());
    for (size_t t = 0; t < specs.size(); ++t) {
      const table::TableSpec& spec = specs[t];
      weights[t].Resize(spec.is_dense() ? spec.dense_rows : batch.tables[t].keys.size(),
                        spec.width);
      for (size_t i = 0; i < weights[t].view().rows; ++i) {
        table::Initializer{t, 0.8F, spec.width}.Fill(spec.is_dense() ? i : batch.tables[t].keys[i],
                                                     {weights[t].view()[i], spec.width});
      }
    }
  }

  double Train() {
    return nn::Network(model_.Describe(), ThreadPool::InPlace())
        .TrainLanes(batch, weights, {}, gradients);
  }
  std::vector<float> Priors() const {
    return models::PriorLogits(catalogue_.histories.CountItems(catalogue_.items.size()));
  }

  models::TowerBatch batch;
  std::vector<MatrixBuffer> weights;
  std::vector<MatrixBuffer> gradients;

 private:
  static data::Catalogue RandomCatalogue(bool has_times) {
    Random random = TestRandom(1);
    data::CatalogueBuilder builder(has_times);
    for (int i = 0; i < 600; ++i) {
      builder.Add({.user = {random.Below(25)},
                   .item = {random.Below(1 + random.Below(kItems))},
                   .time = random.Uniform(),
                   .weight = static_cast<float>(1 + i % 3)});
    }
    for (table::Key id = 0; id < kItems; ++id) {
      const std::array<table::Key, 2> features = {id % 4, 10 + id % 3};
      builder.AddFeatures(data::Side::kItems, {id}, features);
      builder.AddFeatures(data::Side::kUsers, {id}, std::span(features).first(id % 3));
    }
    return std::move(builder).Finish();
  }

  data::Catalogue catalogue_;
  models::TwoTowers model_;
};

TEST(RecommenderTest, GradientsMatchCentralDifferences) {
  // The larger batch has lanes of several blocks.
  for (const auto& [has_times, negatives, examples] :
       {std::tuple(false, 9, 280), {true, 9, 20}, {true, 100, 20}}) {
    TowerTrial trial(has_times, negatives);
    trial.Sample(0, static_cast<size_t>(examples));
    trial.Train();
    const std::vector<MatrixBuffer> gradients = trial.gradients;
    for (size_t t = 0; t < gradients.size(); ++t) {
      const Matrix table = trial.weights[t].view();
      double largest = 0;
      for (size_t i = 0; i < table.rows * table.cols; ++i) {
        constexpr float kStep = 1.0F / 256;
        const float old = std::exchange(table.data[i], table.data[i] + kStep);
        const double up = trial.Train();
        table.data[i] = old - kStep;
        const double slope = (up - trial.Train()) / (2 * kStep);
        table.data[i] = old;
        EXPECT_NEAR(gradients[t].view().data[i], slope, 5e-3 + 1e-2 * std::abs(slope))
            << "weight " << i << " of table " << t;
        largest = std::max(largest, std::abs(slope));
      }
      EXPECT_TRUE(largest > 0.02 || (has_times && t == models::TwoTowers::kUsers)) << t;
    }
  }
}

// So the sampled softmax has the denominator of the full one, on average.
TEST(RecommenderTest, EachNegativeWeighsItsPriorOnAverage) {
  constexpr int kEpochs = 2000;
  TowerTrial trial(false, 7);
  std::vector<double> means(TowerTrial::kItems);
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    trial.Sample(epoch, 2);
    for (const auto& [items, offsets] : trial.batch.negatives) {
      for (size_t i = 0; i < items.size(); ++i)
        means[items[i]] += std::exp(offsets[i]) / 2 / kEpochs;
    }
  }
  const std::vector<float> priors = trial.Priors();
  for (size_t item = 0; item < 25; ++item)
    EXPECT_NEAR(means[item], std::exp(priors[item]), 0.12) << item;
}

eval::TopList BySorting(const float* query, const TestMatrix& items,
                        const std::vector<uint32_t>& excluded, size_t top) {
  eval::TopList all;
  for (uint32_t item = 0; item < items.view().rows; ++item) {
    if (std::ranges::count(excluded, item) != 0) continue;
    const float* row = items.view()[item];
    all.push_back({item, std::inner_product(row, row + items.view().cols, query, 0.0F)});
  }
  std::sort(all.begin(), all.end());
  all.resize(std::min(all.size(), top));
  return all;
}

ROWMILL_ON_EVERY_ISA(ExactSearchTest);

TEST_P(ExactSearchTest, AgreesWithSortingAll) {
  Random random = TestRandom(2);
  ThreadPool pool(3);
  for (int trial = 0; trial < 12; ++trial) {
    const TestMatrix items(1 + random.Below(2500), 1 + random.Below(20), random);
    const TestMatrix queries(1 + random.Below(110), items.view().cols, random);
    // Small whole numbers give exact scores, and many ties.
    for (const Matrix matrix : {items.view(), queries.view()}) {
      for (size_t i = 0; i < matrix.rows * matrix.cols; ++i)
        matrix[i / matrix.cols][i % matrix.cols] = static_cast<float>(random.Below(7)) - 3;
    }
    std::vector<std::vector<uint32_t>> excluded(queries.view().rows);
    for (std::vector<uint32_t>& own : excluded) {
      for (size_t i = random.Below(20); i > 0; --i) own.push_back(random.Below(items.view().rows));
      std::ranges::sort(own);
    }
    const size_t top = trial == 0 ? 5000 : 1 + random.Below(40);
    const std::vector<eval::TopList> lists =
        eval::ExactSearch(items.view(), pool).Find(queries.view(), excluded, top, pool);
    for (size_t q = 0; q < lists.size(); ++q) {
      ASSERT_TRUE(std::ranges::equal(lists[q],
                                     BySorting(queries.view()[q], items, excluded[q], top),
                                     [](eval::ScoredItem a, eval::ScoredItem b) {
                                       return a.item == b.item && a.score == b.score;
                                     }));
    }
  }
}

// Each row moves far along the axis of its community, of which there is one for each column.
void SetApart(Matrix rows, float distance) {
  for (size_t i = 0; i < rows.rows; ++i) rows[i][i * rows.cols / rows.rows] += distance;
}

MatrixBuffer WithoutGaps(const TestMatrix& matrix) {
  const ConstMatrix rows = matrix.view();
  MatrixBuffer copy;
  copy.Resize(rows.rows, rows.cols);
  kernels::Copy(rows, copy.view());
  return copy;
}

bool TuneOn(const TestMatrix& sample, const TestMatrix& items, serve::ItemIndex& index) {
  std::vector<eval::TopList> exact(sample.view().rows);
  for (size_t q = 0; q < exact.size(); ++q) exact[q] = BySorting(sample.view()[q], items, {}, 10);
  return index.Tune(exact, [&] {
    std::vector<eval::TopList> found(exact.size());
    for (size_t q = 0; q < found.size(); ++q) found[q] = index.Find(sample.view()[q], 10);
    return found;
  });
}

TEST(ItemIndexTest, FindsNearlyAllOfTheBestWhereItemsAreApart) {
  Random random = TestRandom(3);
  TestMatrix items(5000, 40, random), sample(200, 40, random), queries(50, 40, random);
  for (TestMatrix* each : {&items, &sample, &queries}) SetApart(each->view(), 30);
  const MatrixBuffer vectors = WithoutGaps(items);
  serve::ItemIndex index(vectors.view(), 2, {});
  ASSERT_TRUE(TuneOn(sample, items, index));
  ptrdiff_t found = 0;
  for (size_t q = 0; q < queries.view().rows; ++q) {
    const eval::TopList list = index.Find(queries.view()[q], 10);
    for (const eval::ScoredItem best : BySorting(queries.view()[q], items, {}, 10))
      found += std::ranges::count(list, best.item, &eval::ScoredItem::item);
  }
  EXPECT_GE(found, 475);
  EXPECT_LT(index.searched_share(), 0.1);
  EXPECT_EQ(index.Find(queries.view()[0], 2000).size(), 2000);
}

TEST(ItemIndexTest, SaysWhenItemsDoNotCluster) {
  Random random = TestRandom(3);
  const TestMatrix items(5000, 40, random), sample(200, 40, random);
  const MatrixBuffer vectors = WithoutGaps(items);
  serve::ItemIndex index(vectors.view(), 1, {});
  EXPECT_FALSE(TuneOn(sample, items, index));
}

TEST(ItemIndexTest, GivesUpWhenToldToStop) {
  Random random = TestRandom(3);
  const MatrixBuffer items = WithoutGaps(TestMatrix(5000, 40, random));
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_THROW(serve::ItemIndex(items.view(), 1, stop.get_token()), std::exception);
  EXPECT_NO_THROW(serve::ItemIndex(items.view(), 1, {}));
}

ROWMILL_ON_EVERY_ISA(DropoutKernelTest);

TEST_P(DropoutKernelTest, GivesEachEntryAByteOfItsRow) {
  Random random = TestRandom(4);
  const TestMatrix values(200, 29, random);
  kernels::Dropout(0.25, random, values.view());
  values.ExpectNear([&](size_t r, size_t c) {
    return (random.At(4 * r + c / 8) >> (c % 8 * 8) & 0xff) < 64 ? 0 : values.Before(r, c) / 0.75;
  });
}

}  // namespace
}  // namespace rowmill
