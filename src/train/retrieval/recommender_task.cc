#include "train/retrieval/recommender_task.h"

#include <algorithm>
#include <utility>

#include "checkpoint/catalogue_file.h"
#include "eval/retrieval/list_metrics.h"
#include "models/batches_ahead.h"
#include "models/retrieval/step_sampler.h"
#include "train/training_task.h"

namespace rowmill::train {
namespace {

class RecommenderTask final : public TrainingTask {
 public:
  RecommenderTask(RecommenderPlan plan, store::Worker& worker, ThreadPool& pool)
      : plan_(std::move(plan)),
        model_(plan_.manifest.recommender.value()),
        worker_(worker),
        pool_(pool),
        batches_(models::BatchesAhead::BatchesFor(pool)) {}

  RunPlan& plan() override { return plan_; }
  const RunOptions& options() const override { return plan_.options; }

  Stopping::Facts StoppingFacts() const override {
    // Up to so many examples, training again on all of them is cheap.
    constexpr uint64_t kCheapToRefit = 300'000;
    const std::optional<uint64_t> examples = plan_.state.records;
    return {.fixed_epochs = plan_.epochs,
            .records = examples < kCheapToRefit && plan_.held_out ? examples : std::nullopt,
            .has_validation = !plan_.options.valid.empty(),
            .can_restart = plan_.can_restart(),
            .gains_slowly = true};
  }

  void SaveInput(const checkpoint::ModelDirectory& out) override {
    plan_.manifest.catalogue = checkpoint::SaveCatalogue(plan_.catalogue, out);
  }

  void MakePass(data::PassOptions pass, FunctionRef<void(data::Source&)> train) override {
    const data::Histories& histories = pass.portion == data::Portion::kNotHeldOut
                                           ? plan_.held_out.value().rest
                                           : plan_.catalogue.histories;
    const models::StepSampler sampler(
        model_, plan_.catalogue, histories,
        pass.portion == data::Portion::kHeldOut
            ? plan_.held_out.value().examples
            : models::ExamplesIn(plan_.catalogue, histories, pass.seed),
        pass);
    models::BatchesAhead source(
        pool_, pass, sampler.size(), [&](uint64_t step) -> auto& {
          models::TowerBatch& batch = batches_[step % batches_.size()];
          sampler.MakeStep(step, batch);
          return batch;
        });
    train(source);
  }

  eval::Evaluation Validate() override {
    if (!plan_.held_out) return {Score(plan_.catalogue.histories, plan_.valid)};
    return {Score(plan_.held_out->rest, plan_.held_out->items)};
  }

  bool HasTest() const override { return !plan_.test.users.empty(); }
  eval::Metrics Test() override { return Score(plan_.catalogue.histories, plan_.test); }
  bool needs_final_weights() const override { return true; }

  ReportExtras ForReport() override { return {.lists = SampleLists()}; }

 private:
  eval::Recommender RecommenderOn(const data::Histories& histories) {
    const auto pull = [this](std::span<const table::KeyList> keys,
                             std::vector<MatrixBuffer>& rows) {
      worker_.tables().Read(keys, rows);
    };
    return {model_, plan_.catalogue, histories, pull, pool_};
  }

  eval::Metrics Score(const data::Histories& histories, const data::LaterItems& later) {
    return eval::ScoreLists(RecommenderOn(histories), later,
                            static_cast<size_t>(plan_.options.top.value_or(10)), worker_, pool_);
  }

  std::vector<SampleList> SampleLists() {
    constexpr size_t kShown = 6;
    const data::Catalogue& catalogue = plan_.catalogue;
    std::vector<eval::Asker> askers(std::min<size_t>(kShown, catalogue.users.size()));
    for (size_t i = 0; i < askers.size(); ++i)
      askers[i].user = i * catalogue.users.size() / askers.size();
    const std::vector<eval::TopList> lists =
        RecommenderOn(catalogue.histories).Recommend(askers, {.top = kShown}, pool_);
    std::vector<SampleList> samples(askers.size());
    for (size_t i = 0; i < samples.size(); ++i) {
      const uint32_t user = askers[i].user.value();
      samples[i].user = catalogue.users.TextOf(user);
      const std::span<const uint32_t> had = catalogue.histories.items[user];
      for (const uint32_t item : had.last(std::min(had.size(), kShown)))
        samples[i].had.push_back(catalogue.items.TextOf(item));
      for (const auto [item, score] : lists[i])
        samples[i].recommended.push_back(catalogue.items.TextOf(item));
    }
    return samples;
  }

  RecommenderPlan plan_;
  const models::TwoTowers& model_;
  store::Worker& worker_;
  ThreadPool& pool_;
  std::vector<models::TowerBatch> batches_;
};

}  // namespace

TrainResult TrainRecommender(const RecommenderOptions& options, store::Worker& worker,
                             io::FileSystem& files, ThreadPool& pool, const WorkerDevice& device) {
  const auto plan = [&](const checkpoint::ModelDirectory& out) {
    return std::make_unique<RecommenderTask>(PlanRecommender(options, out), worker, pool);
  };
  return PlanAndTrain(options.out, plan, worker, files, pool, device);
}

}  // namespace rowmill::train
