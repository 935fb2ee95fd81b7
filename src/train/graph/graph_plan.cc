#include "train/graph/graph_plan.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/graph/batch_maker.h"
#include "train/graph/graph_checks.h"

namespace rowmill::train {
namespace {

using Family = models::GraphModel::Family;

// Up to this many examples, an epoch is cheap, and its loss noisy. See Stopping.
constexpr uint64_t kFewExamples = 50'000;
// Fewer spare nodes or edges than this could not judge an epoch.
constexpr uint64_t kFewestSpare = 30;

// From so many on, a step has more lanes.
constexpr uint64_t kManyExamples = 1 << 17;

// docs/graph-reference.md lists the defaults and the reasons for them.
void ChooseDefaults(const models::GraphModel& model, uint64_t examples, RunOptions& options) {
  const auto fill = [](auto& option, auto value) {
    if (!option) option = value;
  };
  const auto batch = [&](uint64_t steps, uint64_t least, uint64_t most) {
    fill(options.steps.batch,
         static_cast<int64_t>(std::clamp(std::bit_floor(examples / steps), least, most)));
  };
  // A large graph gets larger steps, which more threads and workers can share.
  const uint64_t growth = options.MindsTheBatch() ? 1 : 4;
  OptimizerOptions& optimizers = options.optimizers;
  const std::string usual = model.family == Family::kNetwork   ? "adam"
                            : model.family == Family::kTriples ? "adagrad"
                                                               : "rowwise-adagrad";
  if (optimizers.optimizer.empty()) optimizers.optimizer = usual;
  double rate = 0.1;
  switch (model.family) {
    case Family::kNetwork:
      batch(8, 32, std::clamp<uint64_t>(std::bit_floor(examples / 256), 512, 512 * growth));
      if (examples >= kManyExamples) fill(options.steps.lanes, options.steps.LanesFor(32));
      rate = model.is_supervised() && examples < kFewExamples ? 0.005 : 0.003;
      if (optimizers.dense_optimizer.empty() || optimizers.dense_optimizer == "adam")
        fill(optimizers.dense_lr, rate);
      // The fewer the labels, the more the weights are held back.
      if (model.is_supervised())
        fill(optimizers.weight_decay, examples < 1000 ? 2e-3 : examples < kFewExamples ? 1e-5 : 0);
      break;
    case Family::kWalks:
      batch(32, 8, std::clamp<uint64_t>(std::bit_floor(examples / 2048), 64, 64 * growth));
      if (examples >= kManyExamples) fill(options.steps.lanes, options.steps.LanesFor(4));
      break;
    case Family::kLine:
      batch(64, 32, 2048);
      break;
    case Family::kTriples:
      batch(64, 32, 1024);
  }
  if (optimizers.optimizer == usual) fill(optimizers.lr, rate);
  fill(optimizers.epsilon, 1e-8);
  optimizers.vector_lr = optimizers.lr;
}

// For a run that nothing judges: enough for a small graph to settle, and a few for a large one.
uint64_t UsualEpochs(const models::GraphModel& model, uint64_t examples, uint64_t batch) {
  const auto for_about = [&](uint64_t wanted, uint64_t least, uint64_t most) {
    return std::clamp(DivideUp(wanted, examples), least, most);
  };
  if (model.is_supervised()) return for_about(200 * batch, 10, 200);
  switch (model.family) {
    case Family::kWalks:
      return for_about(1'000'000, 5, 80);
    case Family::kLine:
      return for_about(10'000'000, 3, 200);
    case Family::kTriples:
      return for_about(3'000'000, 5, 100);
    default:
      return for_about(100'000, 2, 200);
  }
}

graph::EarlierEdges EdgesOfTraining(const graph::GraphSchema& trained) {
  return {.columns = trained.edge_columns,
          .id_types = trained.typed_ids ? trained.node_types : std::vector<std::string>(),
          .has_plain_ids = !trained.typed_ids,
          .relations_by_columns = trained.relations_by_columns};
}

checkpoint::TrainingIds NodesOf(const graph::Graph& graph) {
  return [&graph](FunctionRef<bool(const table::KeyList&)> visit) {
    constexpr uint64_t kPiece = 4096;
    const graph::GlobalSampler all(graph, {});
    graph::NodeData data;
    for (uint64_t first = 0; first < all.size(); first += kPiece) {
      table::KeyList list{all.Nodes(first, std::min(kPiece, all.size() - first))};
      graph.LookUp({.names = true}, list.keys, data);
      for (size_t i = 0; i < list.keys.size(); ++i) list.names.push_back(data.names.BytesOf(i));
      if (!visit(list)) return;
    }
  };
}

void PlanFresh(const graph::Graph& graph, GraphPlan& plan) {
  GraphTrainOptions& options = plan.options;
  const size_t width = plan.pretrained.empty() ? 0 : plan.pretrained[0].Width();
  models::GraphModelOptions& model = options.model;
  models::GraphModelOptions trial = model;
  trial.Complete(graph.schema(), graph.summary());
  // A network takes pretrained vectors as its input. In any other model they set --dim.
  if (width != 0 && !trial.fanout.empty()) model.use_id = true;
  if (width != 0 && trial.fanout.empty() && !model.dim) model.dim = static_cast<int64_t>(width);
  model.Complete(graph.schema(), graph.summary());
  plan.manifest.graph = models::GraphModel::For(model, graph.schema(), graph.summary(),
                                                options.input.directed, width);
}

// A network that reads only dense features has no tables, so --optimizer and --lr can only mean its
// layers. `given` are the user's own flags.
void ApplyRatesToLayers(const models::GraphModel& model, const OptimizerOptions& given,
                        GraphPlan& plan) {
  if (model.nodes_table != nn::kNoTable || model.features_table != nn::kNoTable) return;
  OptimizerOptions& optimizers = plan.options.optimizers;
  if (!given.optimizer.empty() && given.dense_optimizer.empty()) {
    // A saved rate suits only its own rule.
    if (optimizers.dense_optimizer != given.optimizer) optimizers.dense_lr = given.dense_lr;
    optimizers.dense_optimizer = given.optimizer;
  }
  if (given.lr && !given.dense_lr) optimizers.dense_lr = given.lr;
  if (given.lr && given.lr != optimizers.dense_lr)
    plan.warnings.emplace_back("this network has no tables, so --dense-lr overrules --lr");
}

}  // namespace

OptionList GraphTrainOptions::List() {
  OptionList list;
  Append(list, "Files", input.Files(true));
  Append(list, "Files",
         {{"out", &out, "DIR", "Where the model, its checkpoints and its report go"},
          Option::Files("valid", &valid,
                        "Edges by whose ranks each epoch is judged. They are left out of training"),
          Option::Files("test", &test,
                        "The same, to score the finished model: MRR, Hits@10 and recall")});
  Append(list, "", Recorded());
  Append(list, "Checkpoints", CheckpointList());
  Reword(list, "epochs",
         "Passes over the labelled nodes, the starts of walks, or the edges. Default: auto");
  Reword(list, "batch", "Examples in a step. Default: by the model and the graph's size");
  Reword(list, "precision",
         "Of a network's matrix products in training: fp32 (default); int16, which is faster on "
         "x86; or bf16, which is faster on a CPU with AVX512-BF16");
  Reword(list, "seed", "For first weights, shuffling and sampling. Default: 0");
  Reword(list, "optimizer",
         "For the tables. Default: adam for networks, adagrad for triples, else rowwise-adagrad");
  Reword(list, "lr",
         "The tables' learning rate, or the layers' if there are no tables. Default: by the model");
  Reword(list, "epsilon", "The tables' epsilon, or FTRL's beta. Default: 1e-8");
  Reword(list, "dense-optimizer", "For a network's layers. Default: adam");
  Reword(list, "dense-lr",
         "Their learning rate. Default for adam: 0.005, or 0.003 with many labels or none");
  Reword(list, "weight-decay",
         "Add X times each weight in a step to its gradient. Default: by the number of labels");
  return list;
}

OptionList GraphTrainOptions::Structural() {
  OptionList list = model.List();
  Append(list, "Model",
         {{"pretrained", &pretrained, "FILE",
           "Start the nodes' own vectors from a word2vec text, tsv or npy file"},
          {"freeze", &freeze, "", "Keep those vectors as they are"}});
  return list;
}

OptionList GraphTrainOptions::Recorded() {
  OptionList list;
  Append(list, "Columns", input.Columns());
  Append(list, "", Structural());
  Append(list, "", LearningList(/*unused=*/{"shard", "vector-lr"}));
  std::ranges::find(list, "precision", &Option::name)->choices.emplace_back("int16");
  return list;
}

void GraphTrainOptions::Check() {
  Validate(List());
  if (input.edges.empty()) throw InputError("--edges is required: the graph's files");
  if (pretrained.size() > 1) throw InputError("--pretrained takes one file");
  CheckRun();
}

GraphLoading GraphLoading::ForTraining(GraphTrainOptions options, io::FileSystem& files) {
  options.Check();
  const checkpoint::ModelDirectory out(files, options.out);
  options.input.valid = options.valid;
  options.input.test = options.test;
  graph::BuildOptions build{
      .standardise = true, .drops_weightless_edges = true, .for_training = true};
  if (const std::optional<checkpoint::Manifest> earlier = FindEarlierModel(options, out)) {
    FillUnset(options.Recorded(), earlier->options);
    const models::GraphModel& model = earlier->graph.value();
    build.trained = model.schema;
    build.drops_weightless_edges = !model.keeps_weightless_edges;
    options.input.earlier = EdgesOfTraining(model.schema);
    // Labels play no part in such a model, so new ones are welcome.
    if (!model.is_supervised()) build.trained->classes.clear();
  }
  build.may_hold_out_latest = options.valid.empty() && !options.steps.FixedEpochs();
  build.may_classify = options.model.is_network() && !options.model.unsupervised;
  build.amounts = options.input.LabelAmounts();
  build.label_name = options.input.LabelName();
  build.directed = options.input.triples = options.model.scores_triples();
  return {options.input, build};
}

GraphLoading GraphLoading::ForPrediction(graph::GraphInput input,
                                         const checkpoint::ModelDirectory& model) {
  if (input.edges.empty()) throw InputError("--edges is required: the graph's files");
  const checkpoint::Manifest manifest = model.ReadManifest(checkpoint::ModelKind::kGraph);
  const models::GraphModel& trained = manifest.graph.value();
  input.may_lack_times = input.time.empty() && input.before.empty();
  FillUnset(input.Columns(), manifest.options);
  input.triples = trained.schema.from_triples;
  input.earlier = EdgesOfTraining(trained.schema);
  graph::BuildOptions build{.directed = trained.schema.directed,
                            .standardise = true,
                            .trained = trained.schema,
                            .ignore_labels = true,
                            .drops_weightless_edges = !trained.keeps_weightless_edges};
  if (trained.layers.empty()) build.trained->node_features.clear();
  return {input, build};
}

std::unique_ptr<graph::GraphStore> GraphLoading::Load(table::BucketRange buckets,
                                                      ThreadPool& pool) const {
  graph::BuildOptions own = build;
  own.buckets = buckets;
  own.pool = &pool;
  return graph::LoadGraph(input, own);
}

GraphPlan PlanGraph(GraphTrainOptions options, const graph::Graph& graph,
                    const checkpoint::ModelDirectory& out) {
  options.Check();
  RequireRoom(options, out);
  GraphPlan plan;
  plan.options = options;
  GraphTrainOptions& own = plan.options;
  const graph::GraphSummary& summary = graph.summary();
  plan.ResumeOrStartFrom(out, own, summary.content_hash);
  for (const std::string& path : own.pretrained)
    plan.pretrained.push_back(
        {.path = path, .encoding = own.input.reading.encoding, .training_ids = NodesOf(graph)});
  if (!own.valid.empty() || !own.input.time.empty())
    plan.valid = graph.HeldOut(graph::Part::kValid);
  if (!own.test.empty()) plan.test = graph.HeldOut(graph::Part::kTest);
  if (!plan.manifest.graph) PlanFresh(graph, plan);
  const models::GraphModel& model = plan.manifest.graph.value();
  if (!plan.resumed) RequireUseOfInputs(graph, model, options);
  RequireGraphToFit(graph, plan);
  plan.warnings = UnusedInputs(graph, model, options);

  const uint64_t examples =
      graph::GlobalSampler(graph.ForTraining(), models::ExamplesOf(model, data::Portion::kAll))
          .size();
  if (!plan.resumed) {
    if (examples < kFewExamples) plan.state.records = examples;
    ApplyRatesToLayers(model, options.optimizers, plan);
    ChooseDefaults(model, examples, own);
    plan.Begin(own, summary.content_hash, std::bind_front(&models::GraphModel::TablesFor, &model));
  }
  plan.manifest.options = ToJson(own.Recorded());
  plan.description = Describe(graph.schema(), summary);

  plan.has_validation =
      model.is_supervised() ? summary.NodesIn(graph::Part::kValid) != 0 : !own.valid.empty();
  plan.epochs = own.steps.FixedEpochs();
  const uint64_t spare =
      model.is_supervised() ? summary.NodesIn(graph::Part::kSpare) : plan.valid.edges.size();
  plan.holds_out_latest =
      !own.input.time.empty() && !plan.has_validation && (!model.is_supervised() || spare != 0);
  if (!plan.epochs && !plan.has_validation && spare < kFewestSpare)
    plan.epochs = UsualEpochs(model, examples, static_cast<uint64_t>(own.steps.batch.value()));
  return plan;
}

}  // namespace rowmill::train
