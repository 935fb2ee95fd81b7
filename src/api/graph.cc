#include "api/graph.h"

#include <algorithm>
#include <array>

#include "eval/link_metrics.h"
#include "eval/node_metrics.h"
#include "eval/scorer.h"
#include "train/graph/graph_task.h"

namespace rowmill::api {
namespace {

std::optional<CommandResult> ScoreOn(const graph::Graph& graph,
                                     const checkpoint::ModelDirectory& model, store::Worker& worker,
                                     ThreadPool& pool, GraphScoring::Work work) {
  const checkpoint::Manifest manifest = eval::OpenForScoring(model, worker);
  eval::GraphScorer scorer(manifest.graph.value(), graph, worker, pool);
  std::optional<CommandResult> result = work(scorer);
  if (worker.is_chief()) WarnOfSkipped(graph.summary().skipped_lines);
  return result;
}

}  // namespace

std::optional<CommandResult> RunGraphTraining(GraphTrainRequest request,
                                              const FrontEnd& front_end) {
  const train::GraphTrainOptions& options = request.training;
  const auto load_graph = [&](table::BucketRange buckets, ThreadPool& pool) {
    return train::GraphLoading::ForTraining(options, io::SystemFiles()).Load(buckets, pool);
  };
  const auto work = [&](Job& job, store::Worker& worker, ThreadPool& pool,
                        const train::WorkerDevice& device) {
    // Reading the graph may take long, so the folder and the files are checked first.
    train::RequireRoom(options, checkpoint::ModelDirectory(io::SystemFiles(), options.out));
    for (const std::vector<std::string>& patterns : options.AllInputs())
      data::FindInputFiles(patterns);
    const train::TrainResult result = train::TrainGraph(
        options, job.graph(pool), worker, io::SystemFiles(), pool,
        [&] { return job.GraphServerReports(); }, device);
    Json json = ToJson(result);
    const graph::GraphSummary& summary = job.graph(pool).summary();
    json["skipped_lines"] = summary.skipped_lines;
    json["held_out_edges"] = summary.held_out_edges + summary.hidden_edges;
    if (worker.is_chief()) WarnOfSkipped(summary.skipped_lines);
    return CommandResult{.json = json, .text = Summary(result, options.out)};
  };
  return RunTrainingJob("graph train", request, front_end, work, load_graph);
}

OptionList GraphScoring::Files() {
  OptionList list = input.Files(evaluates);
  if (evaluates)
    list.push_back(
        Option::Files("test", &input.test, "Edges to rank. They are left out of the graph"));
  return list;
}

OptionList GraphScoring::Columns() {
  OptionList list = input.Columns();
  std::erase_if(list, [](const Option& option) {
    return std::ranges::count(std::array{"label", "numeric", "categorical", "directed"},
                              option.name) != 0;
  });
  return list;
}

train::GraphLoading GraphScoring::LoadingFor(const checkpoint::ModelDirectory& model) const {
  train::GraphLoading loading = train::GraphLoading::ForPrediction(input, model);
  if (!evaluates) return loading;
  const bool classifies = model.ReadManifest().graph.value().is_supervised();
  if (classifies && !input.test.empty()) {
    throw InputError(
        "--test is for edges, and a classifier is scored on labels. Give those in --nodes or "
        "--label-file, and choose among them with --split");
  }
  if (!classifies && input.test.empty()) throw InputError("--test is required: the edges to rank");
  loading.build.ignore_labels = !classifies;
  return loading;
}

std::optional<CommandResult> GraphScoring::Run(Job::Description description, Work work) {
  const checkpoint::ModelDirectory model(io::SystemFiles(), description.folder);
  const train::GraphLoading loading = LoadingFor(model);
  std::vector<std::vector<std::string>> inputs = input.Patterns();
  inputs.push_back(input.test);
  description.inputs.insert(description.inputs.begin(), inputs.begin(), inputs.end());
  Append(description.shared, "", Columns());
  description.load_graph = [&](table::BucketRange buckets, ThreadPool& pool) {
    return loading.Load(buckets, pool);
  };
  Job running(job, std::move(description));
  return running.Run([&](store::Worker& worker, ThreadPool& pool, uint64_t /*id*/) {
    return ScoreOn(running.graph(pool), model, worker, pool, work);
  });
}

std::optional<CommandResult> GraphScoring::RunHere(const std::string& folder, Work work) const {
  const checkpoint::ModelDirectory model(io::SystemFiles(), folder);
  ThreadPool pool(job.machine.ThreadCount());
  store::LocalWorker worker(io::SystemFiles(), pool, job.memory.Policy());
  return ScoreOn(*LoadingFor(model).Load({}, pool), model, worker, pool, work);
}

CommandResult GraphScoring::Evaluate(eval::GraphScorer& scorer) const {
  using enum graph::Part;
  const graph::Graph& graph = scorer.graph();
  eval::Metrics metrics;
  if (!scorer.model().is_supervised()) {
    metrics = eval::ScoreLinks(scorer, graph.HeldOut(kTest), {}, UINT64_MAX);
  } else if (graph.summary().most_labels == 0) {
    throw InputError("{}: no node has a label. Give them in --nodes or --label-file",
                     input.edges.front());
  } else {
    metrics = eval::ScoreNodes(scorer,
                               graph.summary().NodesIn(kTest) != 0
                                   ? graph::Population::Of({kTest})
                                   : graph::Population::Of({kTrain, kSpare, kValid}),
                               UINT64_MAX);
  }
  Json json = ToJson(metrics);
  json["skipped_lines"] = graph.summary().skipped_lines;
  return {.json = json, .text = Summary(metrics) + '\n'};
}

}  // namespace rowmill::api
