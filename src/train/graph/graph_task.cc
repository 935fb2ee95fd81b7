#include "train/graph/graph_task.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "checkpoint/shard_writer.h"
#include "eval/link_metrics.h"
#include "eval/node_metrics.h"
#include "models/graph/graph_source.h"
#include "train/graph/graph_checks.h"
#include "train/graph/picture.h"
#include "train/training_task.h"

namespace rowmill::train {
namespace {

// Bounds on the cost of scoring: nodes, and queries times candidates.
constexpr uint64_t kJudgedNodes = 10'000;
constexpr uint64_t kJudgedPairs = 100'000'000;
constexpr uint64_t kTestedPairs = 5'000'000'000;
constexpr uint64_t kFewestQueries = 500;
// A worker holds about this much of the embeddings before it writes a shard.
constexpr uint64_t kShardBytes = 256 << 20;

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
        network_(model_.architecture, pool, plan_.options.steps.ProductPrecision()),
        scorer_(model_, graph, worker, pool) {}

  RunPlan& plan() override { return plan_; }
  const RunOptions& options() const override { return plan_.options; }
  std::string InputName() const override { return plan_.options.input.edges.front(); }

  Stopping::Facts StoppingFacts() const override {
    // Epochs of pairs gain a little each, for a long time, which calls for a small input's
    // patience.
    constexpr uint64_t kPatient = 32'768;
    return {plan_.epochs, model_.is_supervised() ? plan_.state.records : kPatient, true,
            plan_.has_validation, plan_.can_restart()};
  }

  void MakePass(data::PassOptions pass, FunctionRef<void(data::Source&)> train) override {
    source_.MakePass(pass, train);
  }

  double Train(const data::Batch& batch, std::span<const MatrixBuffer> weights,
               const nn::TrainingStep& step, std::vector<MatrixBuffer>& gradients) override {
    return network_.TrainLanes(static_cast<const nn::GraphBatch&>(batch), weights, step, gradients);
  }

  store::LabelStats LabelsOf(const data::Batch& batch) const override {
    store::LabelStats stats;
    if (!model_.is_supervised() || model_.multi_label) return stats;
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
      return {eval::ScoreLinks(scorer_, plan_.valid, {}, QueriesFor(kJudgedPairs))};
    return {eval::ScoreClassifier(
        scorer_, plan_.has_validation ? graph::Part::kValid : graph::Part::kSpare, kJudgedNodes)};
  }

  bool HasTest() const override {
    return !plan_.test.edges.empty() || HasTestNodes(graph_.summary());
  }

  eval::Metrics Test() override {
    if (model_.is_supervised())
      return eval::ScoreClassifier(scorer_, graph::Part::kTest, UINT64_MAX);
    eval::Metrics links =
        plan_.test.edges.empty()
            ? eval::Metrics()
            : eval::ScoreLinks(scorer_, plan_.test, plan_.valid.edges, QueriesFor(kTestedPairs));
    if (!HasTestNodes(graph_.summary()) || !worker_.is_chief()) return links;
    eval::Metrics labels = eval::ScoreEmbeddings(scorer_);
    labels.own_figures.insert(labels.own_figures.end(), links.own_figures.begin(),
                              links.own_figures.end());
    return labels;
  }

  bool HasEmbeddings() const override { return !model_.layers.empty(); }

  // The workers take turns at runs of buckets, and each run becomes a shard.
  checkpoint::Snapshot SaveEmbeddings(const checkpoint::ModelDirectory& out) override {
    const uint64_t generation = checkpoint::FromHex(
        worker_.AllGather(checkpoint::ToHex(worker_.is_chief() ? out.NewGeneration() : 0))[0]);
    const graph::GlobalSampler all(graph_, {});
    const uint64_t shards = std::clamp<uint64_t>(
        DivideUp(all.size() * model_.EmbeddingWidth() * sizeof(float), kShardBytes),
        std::min(worker_.size(), table::kBuckets), table::kBuckets);
    const auto write = [&](uint64_t shard, size_t /*count*/) {
      const table::BucketRange buckets{
          static_cast<uint32_t>(shard * table::kBuckets / shards),
          static_cast<uint32_t>((shard + 1) * table::kBuckets / shards)};
      table::Table table(model_.EmbeddingTable());
      table::KeyList list;
      graph::NodeData data;
      for (uint64_t rank = all.StartOf(buckets.begin), end = all.StartOf(buckets.end); rank < end;
           rank += list.keys.size()) {
        list.keys = all.Nodes(rank, std::min<uint64_t>(scorer_.chunk(), end - rank));
        graph_.LookUp({.names = true}, list.keys, data);
        list.names.resize(list.keys.size());
        for (size_t i = 0; i < list.names.size(); ++i) list.names[i] = data.names.BytesOf(i);
        table.Restore(list, scorer_.Embeddings(list.keys), {});
      }
      return Dump(checkpoint::Snapshot{
          0,
          {checkpoint::WriteShard(
              out.files(), out.path(),
              checkpoint::ShardFileName(generation, static_cast<uint32_t>(shard)), {&table, 1},
              buckets)}}
                      .ToJson());
    };
    Json snapshot = checkpoint::Snapshot().ToJson();
    eval::ShareOut(worker_, shards, 1, write, [&](std::string_view text) {
      snapshot["shards"].push_back(ParseShallow(std::string(text)).at("shards").at(0));
    });
    return checkpoint::Snapshot::FromJson(snapshot, 1);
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
  nn::Network network_;
  eval::GraphScorer scorer_;
};

}  // namespace

TrainResult TrainGraph(const GraphTrainOptions& options, const graph::Graph& graph,
                       store::Worker& worker, io::FileSystem& files, ThreadPool& pool,
                       const std::function<std::vector<store::TaskReport>()>& graph_servers) {
  const auto plan = [&](const checkpoint::ModelDirectory& out) {
    return std::make_unique<GraphTask>(PlanGraph(options, graph, out), graph, worker, pool,
                                       graph_servers);
  };
  return PlanAndTrain(options.out, plan, worker, files, pool);
}

}  // namespace rowmill::train
