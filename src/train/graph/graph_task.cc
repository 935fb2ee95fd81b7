#include "train/graph/graph_task.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "eval/link_metrics.h"
#include "eval/node_metrics.h"
#include "models/graph/graph_source.h"
#include "train/graph/graph_checks.h"
#include "train/graph/picture.h"
#include "train/graph/save_embeddings.h"
#include "train/training_task.h"

namespace rowmill::train {
namespace {

// Bounds on the cost of scoring: nodes, and queries times candidates.
constexpr uint64_t kJudgedNodes = 10'000;
constexpr uint64_t kJudgedPairs = 100'000'000;
constexpr uint64_t kTestedPairs = 5'000'000'000;
constexpr uint64_t kFewestQueries = 500;

class GraphTask final : public TrainingTask {
 public:
  GraphTask(GraphPlan plan, const graph::Graph& graph, store::Worker& worker, ThreadPool& pool,
            const std::function<std::vector<store::TaskReport>()>& graph_servers)
      : plan_(std::move(plan)),
        model_(plan_.manifest.graph.value()),
        graph_(graph),
        worker_(worker),
        graph_servers_(graph_servers),
        source_(model_, graph.ForTraining(), pool),
        scorer_(model_, graph, worker, pool) {
    if (!plan_.holds_out_latest) return;
    whole_source_.emplace(model_, graph, pool);
    past_scorer_.emplace(model_, graph.ForTraining(), worker, pool);
  }

  RunPlan& plan() override { return plan_; }
  const RunOptions& options() const override { return plan_.options; }

  Stopping::Facts StoppingFacts() const override {
    // Epochs of pairs gain a little each, for a long time, which calls for a small input's
    // patience.
    constexpr uint64_t kPatient = 32'768;
    return {.fixed_epochs = plan_.epochs,
            .records = model_.is_supervised() ? plan_.state.records : kPatient,
            .has_validation = plan_.has_validation,
            .can_restart = plan_.can_restart() && plan_.state.records};
  }

  void MakePass(data::PassOptions pass, FunctionRef<void(data::Source&)> train) override {
    const bool is_whole = whole_source_ && pass.portion != data::Portion::kNotHeldOut;
    (is_whole ? *whole_source_ : source_).MakePass(pass, train);
  }

  store::LabelStats LabelsOf(const data::Batch& batch) const override {
    store::LabelStats stats;
    if (!model_.is_supervised() || model_.multi_label || model_.is_regression()) return stats;
    const auto& labels = static_cast<const nn::GraphBatch&>(batch).seed_data.labels;
    for (size_t i = 0; i < batch.examples; ++i) {
      for (const table::Key label : labels.IdsOf(i)) stats.Add(static_cast<float>(label));
    }
    stats.chance_loss = static_cast<double>(batch.examples) *
                        Log(static_cast<double>(model_.schema.classes.size()));
    return stats;
  }

  eval::Evaluation Validate() override {
    if (!model_.is_supervised())
      return {eval::ScoreLinks(past_scorer_ ? *past_scorer_ : scorer_, plan_.valid, {},
                               QueriesFor(kJudgedPairs))};
    return {eval::ScoreNodes(
        scorer_,
        graph::Population::Of({plan_.has_validation ? graph::Part::kValid : graph::Part::kSpare}),
        kJudgedNodes)};
  }

  bool HasTest() const override {
    if (model_.is_supervised()) return graph_.summary().NodesIn(graph::Part::kTest) != 0;
    return !plan_.test.edges.empty() || HasTestNodes(graph_);
  }

  eval::Metrics Test() override {
    if (model_.is_supervised())
      return eval::ScoreNodes(scorer_, graph::Population::Of({graph::Part::kTest}), UINT64_MAX);
    eval::Metrics links =
        plan_.test.edges.empty()
            ? eval::Metrics()
            : eval::ScoreLinks(scorer_, plan_.test, plan_.valid.edges, QueriesFor(kTestedPairs));
    if (!HasTestNodes(graph_) || !worker_.is_chief()) return links;
    eval::Metrics labels = eval::ScoreEmbeddings(scorer_);
    labels.own_figures.insert(labels.own_figures.end(), links.own_figures.begin(),
                              links.own_figures.end());
    return labels;
  }

  bool needs_final_weights() const override { return !model_.layers.empty(); }

  void SaveEmbeddings(const checkpoint::ModelDirectory& out) override {
    if (!model_.layers.empty()) plan_.manifest.embeddings = SaveAllEmbeddings(scorer_, out);
  }

  ReportExtras ForReport() override { return {.picture = PictureOfEmbeddings(scorer_)}; }

  void AddProcessReports(std::vector<store::TaskReport>& tasks) override {
    if (graph_servers_ && worker_.is_chief())
      std::ranges::copy(graph_servers_(), std::back_inserter(tasks));
  }

 private:
  uint64_t QueriesFor(uint64_t pairs) const {
    return std::max(kFewestQueries, pairs / graph_.summary().nodes());
  }

  GraphPlan plan_;
  const models::GraphModel& model_;
  const graph::Graph& graph_;
  store::Worker& worker_;
  const std::function<std::vector<store::TaskReport>()>& graph_servers_;
  models::GraphSource source_;
  eval::GraphScorer scorer_;
  // These are set if GraphPlan::holds_out_latest is.
  std::optional<models::GraphSource> whole_source_;
  std::optional<eval::GraphScorer> past_scorer_;
};

}  // namespace

TrainResult TrainGraph(const GraphTrainOptions& options, const graph::Graph& graph,
                       store::Worker& worker, io::FileSystem& files, ThreadPool& pool,
                       const std::function<std::vector<store::TaskReport>()>& graph_servers,
                       const WorkerDevice& device) {
  const auto plan = [&](const checkpoint::ModelDirectory& out) {
    return std::make_unique<GraphTask>(PlanGraph(options, graph, out), graph, worker, pool,
                                       graph_servers);
  };
  return PlanAndTrain(options.out, plan, worker, files, pool, device);
}

}  // namespace rowmill::train
