#include <algorithm>

#include "api/graph.h"
#include "api/results.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/submission.h"
#include "data/cells/values.h"
#include "export/similar.h"
#include "graph/generate_graph.h"

namespace rowmill::cli {
namespace {

void GraphTrainCommand(CommandLine& line) {
  api::GraphTrainRequest request;
  TrainOrSubmit(line, request.List(), request.training,
                [&] { return api::RunGraphTraining(request, line.front_end()); });
}

void GraphEvaluateCommand(CommandLine& line) {
  api::GraphScoring scoring{.evaluates = true};
  OptionList flags;
  Append(flags, "Files", scoring.Files());
  Append(flags, "Columns (default: as in training)", scoring.Columns());
  Append(flags, "", scoring.job.List());
  const std::string folder = line.Parse(flags, "DIR");
  line.Print(scoring.Run(
      {.program = line.program(), .invocation = line.invocation(), .folder = folder},
      [&](eval::GraphScorer& scorer) { return std::optional(scoring.Evaluate(scorer)); }));
}

// Adds a table of the types to `text`, and returns them as JSON.
Json Types(std::string_view title, const std::vector<std::string>& names,
           const std::vector<uint64_t>& counts, std::string& text) {
  constexpr size_t kShown = 20;
  Json json = Json::object();
  if (!names.empty()) text += fmt::format("\n{:>14}  {}\n", "count", title);
  for (size_t i = 0; i < names.size(); ++i) {
    json[names[i]] = counts[i];
    if (i < kShown)
      text += fmt::format("{:>14}  {}\n", FormatCount(counts[i]), Printable(names[i], 100));
  }
  if (names.size() > kShown)
    text += fmt::format("{:>14}  and {} more; --json lists them all\n", "", names.size() - kShown);
  return json;
}

Json Features(const std::vector<graph::FeatureSpec>& features) {
  Json json = Json::array();
  for (const graph::FeatureSpec& feature : features)
    json.push_back(
        {{"name", feature.name}, {"kind", feature.KindName()}, {"width", feature.width}});
  return json;
}

void GraphInfoCommand(CommandLine& line) {
  graph::GraphInput input;
  OptionList flags;
  Append(flags, "Files", input.Files(true));
  Append(flags, "Columns", input.Columns());
  line.Parse(flags);
  ThreadPool pool(UsableCores());
  const std::unique_ptr<graph::GraphStore> graph = graph::LoadGraph(input, {.pool = &pool});
  const graph::GraphSchema& schema = graph->schema();
  const graph::GraphSummary& summary = graph->summary();
  const auto each = [](uint64_t total, uint64_t count) {
    return static_cast<double>(total) / static_cast<double>(std::max<uint64_t>(count, 1));
  };
  const uint64_t bytes =
      summary.edge_bytes + summary.node_bytes + summary.feature_bytes + summary.name_bytes;

  std::string text = Join(graph::Describe(schema, summary), "\n") + "\n\n";
  text += api::Line(
      "memory",
      fmt::format("{}: {:.1f} bytes for each of {} stored edges, {:.1f} for each node, {} of "
                  "features, {} of names",
                  FormatBytes(bytes), each(summary.edge_bytes, summary.stored_edges),
                  FormatCount(summary.stored_edges), each(summary.node_bytes, summary.nodes()),
                  FormatBytes(summary.feature_bytes), FormatBytes(summary.name_bytes)));
  text += api::Line(
      "degree", fmt::format("mean {:.1f}, largest {}", each(summary.stored_edges, summary.nodes()),
                            FormatCount(summary.max_degree)));
  text += fmt::format("\n{:>14}  degree\n", "nodes");
  for (size_t i = 0; i < summary.degrees.size(); ++i) {
    if (summary.degrees[i] == 0) continue;
    const uint64_t end = uint64_t{1} << i;
    text += fmt::format("{:>14}  {}{}\n", FormatCount(summary.degrees[i]), FormatCount(end / 2),
                        i < 2 ? "" : " to " + FormatCount(end - 1));
  }
  const Json node_types = Types("node type", schema.node_types, summary.nodes_by_type, text);
  const Json edge_types = Types("edge type", schema.edge_types, summary.edges_by_type, text);
  line.Print(
      {{"nodes", summary.nodes()},
       {"edges", summary.edges()},
       {"directed", schema.directed},
       {"weighted", schema.weighted},
       {"node_types", node_types},
       {"edge_types", edge_types},
       {"node_features", Features(schema.node_features)},
       {"edge_features", Features(schema.edge_features)},
       {"classes", schema.classes},
       {"split",
        {{"train", summary.NodesIn(graph::Part::kTrain) + summary.NodesIn(graph::Part::kSpare)},
         {"val", summary.NodesIn(graph::Part::kValid)},
         {"test", summary.NodesIn(graph::Part::kTest)}}},
       {"duplicate_edges", summary.duplicates},
       {"self_loops", summary.self_loops},
       {"unlisted_nodes", summary.unlisted},
       {"isolated_nodes", summary.degrees[0]},
       {"skipped_lines", summary.skipped_lines},
       {"mean_degree", each(summary.stored_edges, summary.nodes())},
       {"max_degree", summary.max_degree},
       {"stored_edges", summary.stored_edges},
       {"memory_bytes", bytes},
       {"edge_bytes", summary.edge_bytes},
       {"node_bytes", summary.node_bytes},
       {"feature_bytes", summary.feature_bytes},
       {"name_bytes", summary.name_bytes}},
      text);
}

void SimilarCommand(CommandLine& line) {
  exports::SimilarOptions options;
  const checkpoint::ModelDirectory directory(io::SystemFiles(), line.Parse(options.List(), "DIR"));
  Json all = Json::array();
  std::string text;
  for (const auto& [id, matches] : exports::FindSimilar(directory, options)) {
    Json nearest = Json::array();
    for (const exports::Similar::Match& match : matches) {
      if (line.json()) {
        nearest.push_back({{"id", match.id}, {"cosine", match.cosine}});
      } else {
        text += fmt::format("{}\t{}\t{:.6f}\n", data::EscapeTsv(id), data::EscapeTsv(match.id),
                            match.cosine);
      }
    }
    all.push_back({{"id", id}, {"nearest", std::move(nearest)}});
  }
  line.Print({{"similar", std::move(all)}}, text);
}

void GenerateGraphCommand(CommandLine& line) {
  std::optional<int64_t> nodes;
  std::optional<int64_t> edges;
  std::optional<int64_t> features;
  std::optional<int64_t> classes;
  std::optional<int64_t> seed;
  std::string folder;
  line.Parse({{"nodes", &nodes, "N", "How many nodes", 2, 1e15},
              {"edges", &edges, "N", "How many edges to write. A few repeat", 1},
              {"out", &folder, "DIR", "Gets edges.tsv and nodes.tsv, and can be given as --edges"},
              {"features", &features, "N", "Numbers for each node. Default: 16", 0, 10000},
              {"classes", &classes, "N", "Default: 8", 2, 1000},
              {"seed", &seed, "N", "Default: 0"}});
  if (!nodes || !edges || folder.empty())
    throw InputError("--nodes, --edges and --out are required");
  graph::GraphRecipe recipe{static_cast<uint64_t>(*nodes), static_cast<uint64_t>(*edges)};
  recipe.features = static_cast<uint32_t>(features.value_or(recipe.features));
  recipe.classes =
      static_cast<uint32_t>(std::min<int64_t>(classes.value_or(recipe.classes), *nodes));
  recipe.seed = static_cast<uint64_t>(seed.value_or(0));
  graph::GenerateGraph(recipe, folder);
  line.Print({{"nodes", *nodes}, {"edges", *edges}},
             fmt::format("wrote {} nodes and {} edges to {}\n", FormatCount(recipe.nodes),
                         FormatCount(recipe.edges), folder));
}

}  // namespace

std::vector<Command> GraphCommands() {
  return {
      {"graph train", "Train a graph model from raw files", GraphTrainCommand},
      {"graph predict", "Print the classes, embeddings or links that the model in DIR gives nodes",
       GraphPredictCommand},
      {"graph evaluate", "Score the graph model in DIR on labels, or on edges that it has not seen",
       GraphEvaluateCommand},
      {"graph info", "Show how a graph's files are read: counts, types, degrees and memory",
       GraphInfoCommand},
      {"generate graph", "Write a synthetic graph with features, labels and a split",
       GenerateGraphCommand},
      {"similar", "List the nearest nodes or ids in the model in DIR, by cosine", SimilarCommand}};
}

}  // namespace rowmill::cli
