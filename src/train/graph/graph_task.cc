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

namespace rowmill {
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
  GraphTask(GraphPlan plan, const Graph& graph, Worker& worker, ThreadPool& pool,
            const std::function<std::vector<TaskReport>()>& graph_servers)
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

  void MakePass(PassOptions pass, FunctionRef<void(Source&)> train) override {
    source_.MakePass(pass, train);
  }

  double Train(const Batch& batch, std::span<const MatrixBuffer> weights, const TrainingStep& step,
               std::vector<MatrixBuffer>& gradients) override {
    return network_.TrainLanes(static_cast<const GraphBatch&>(batch), weights, step, gradients);
  }

  LabelStats LabelsOf(const Batch& batch) const override {
    LabelStats stats;
    if (!model_.is_supervised() || model_.multi_label) return stats;
    const auto& labels = static_cast<const GraphBatch&>(batch).seed_data.labels;
    for (size_t i = 0; i < batch.examples; ++i) {
      for (const Key label : labels.IdsOf(i)) stats.Add(static_cast<float>(label));
    }
    stats.chance_loss = static_cast<double>(batch.examples) *
                        Log(static_cast<double>(model_.schema.classes.size()));
    return stats;
  }

  Evaluation Validate() override {
    if (!model_.is_supervised())
      return {ScoreLinks(scorer_, plan_.valid, {}, QueriesFor(kJudgedPairs))};
    return {
        ScoreClassifier(scorer_, plan_.has_validation ? Part::kValid : Part::kSpare, kJudgedNodes)};
  }

  bool HasTest() const override {
    return !plan_.test.edges.empty() || HasTestNodes(graph_.summary());
  }

  Metrics Test() override {
    if (model_.is_supervised()) return ScoreClassifier(scorer_, Part::kTest, UINT64_MAX);
    Metrics links = plan_.test.edges.empty() ? Metrics()
                                             : ScoreLinks(scorer_, plan_.test, plan_.valid.edges,
                                                          QueriesFor(kTestedPairs));
    if (!HasTestNodes(graph_.summary()) || !worker_.is_chief()) return links;
    Metrics labels = ScoreEmbeddings(scorer_);
    labels.own_figures.insert(labels.own_figures.end(), links.own_figures.begin(),
                              links.own_figures.end());
    return labels;
  }

  bool HasEmbeddings() const override { return !model_.layers.empty(); }

  // The workers take turns at runs of buckets, and each run becomes a shard.
  Snapshot SaveEmbeddings(const ModelDirectory& out) override {
    const uint64_t generation =
        FromHex(worker_.AllGather(ToHex(worker_.is_chief() ? out.NewGeneration() : 0))[0]);
    const GlobalSampler all(graph_, {});
    const uint64_t shards = std::clamp<uint64_t>(
        DivideUp(all.size() * model_.EmbeddingWidth() * sizeof(float), kShardBytes),
        std::min(worker_.size(), kBuckets), kBuckets);
    const auto write = [&](uint64_t shard, size_t /*count*/) {
      const BucketRange buckets{static_cast<uint32_t>(shard * kBuckets / shards),
                                static_cast<uint32_t>((shard + 1) * kBuckets / shards)};
      Table table(model_.EmbeddingTable());
      KeyList list;
      NodeData data;
      for (uint64_t rank = all.StartOf(buckets.begin), end = all.StartOf(buckets.end); rank < end;
           rank += list.keys.size()) {
        list.keys = all.Nodes(rank, std::min<uint64_t>(scorer_.chunk(), end - rank));
        graph_.LookUp({.names = true}, list.keys, data);
        list.names.resize(list.keys.size());
        for (size_t i = 0; i < list.names.size(); ++i) list.names[i] = data.names.BytesOf(i);
        table.Restore(list, scorer_.Embeddings(list.keys), {});
      }
      return Dump(Snapshot{0,
                           {WriteShard(out.files(), out.path(),
                                       ShardFileName(generation, static_cast<uint32_t>(shard)),
                                       {&table, 1}, buckets)}}
                      .ToJson());
    };
    Json snapshot = Snapshot().ToJson();
    ShareOut(worker_, shards, 1, write, [&](std::string_view text) {
      snapshot["shards"].push_back(ParseShallow(std::string(text)).at("shards").at(0));
    });
    return Snapshot::FromJson(snapshot, 1);
  }

  ReportExtras ForReport() override { return {.picture = PictureOfEmbeddings(scorer_)}; }

  void AddProcessReports(std::vector<TaskReport>& tasks) override {
    if (graph_servers_ && worker_.is_chief())
      std::ranges::copy(graph_servers_(), std::back_inserter(tasks));
  }

 private:
  uint64_t QueriesFor(uint64_t pairs) const {
    return std::max(kFewestQueries, pairs / graph_.summary().nodes());
  }

  GraphPlan plan_;
  const GraphModel& model_;
  const Graph& graph_;
  Worker& worker_;
  const std::function<std::vector<TaskReport>()>& graph_servers_;
  GraphSource source_;
  Network network_;
  GraphScorer scorer_;
};

}  // namespace

TrainResult TrainGraph(const GraphTrainOptions& options, const Graph& graph, Worker& worker,
                       FileSystem& files, ThreadPool& pool,
                       const std::function<std::vector<TaskReport>()>& graph_servers) {
  const auto plan = [&](const ModelDirectory& out) {
    return std::make_unique<GraphTask>(PlanGraph(options, graph, out), graph, worker, pool,
                                       graph_servers);
  };
  return PlanAndTrain(options.out, plan, worker, files, pool);
}

}  // namespace rowmill
