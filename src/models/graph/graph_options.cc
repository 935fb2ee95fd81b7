#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "graph/sample/walks.h"
#include "models/graph/graph_model.h"

namespace rowmill::models {
namespace {

// Below this many labelled nodes a network would learn them by heart.
constexpr uint64_t kFewLabels = 50'000;
// Below this many nodes, prediction can afford to look at nearly all neighbours.
constexpr uint64_t kFewNodes = 200'000;

}  // namespace

OptionList GraphModelOptions::List() {
  constexpr double kBias = graph::WalkQuery::kMaxBias;
  OptionList list;
  Append(list, "Model",
         {{.name = "model",
           .target = &model,
           .placeholder = "NAME",
           .help = "graphsage, gcn, layerwise-gcn, gat, rgcn, deepwalk, node2vec, line, transe or "
                   "distmult. Default: graphsage given "
                   "labels or features, else deepwalk; for triples, rgcn or distmult",
           .choices = {"graphsage", "gcn", "layerwise-gcn", "gat", "rgcn", "deepwalk", "node2vec",
                       "line", "transe", "distmult"}},
          {"dim", &dim, "N",
           "The width of vectors and hidden layers. Default: 128, or 64 for a classifier", 2, 4096},
          {"negatives", &negatives, "N",
           "False pairs for each true one. Default: 5, or 256 for transe and distmult", 1, 4096}});
  Append(list, "Networks (graphsage, gcn, layerwise-gcn, gat, rgcn)",
         {{"fanout", &fanout, "N,N,...",
           "Neighbours sampled on each hop, and so the number of layers. -1 is all. Default: 25,10",
           -1, 1e6},
          {"predict-fanout", &predict_fanout, "N",
           "The same on every hop of a prediction. Default: 200, or the largest fanout on a large "
           "graph",
           -1, 1e6},
          {"layer-size", &layer_size, "N",
           "Nodes that layerwise-gcn draws on each hop, in each lane. Default: 256", 1, 1e6},
          {.name = "aggregator",
           .target = &aggregator,
           .placeholder = "mean|pool",
           .help = "For graphsage. Default: mean",
           .choices = {"mean", "pool"}},
          {"heads", &heads, "N", "gat's attention heads. Default: 8", 1, 64},
          {"dropout", &dropout, "X", "Default: 0.5, or 0 with 50,000 labels or more, or none", 0,
           0.95},
          {"use-id", &use_id, "",
           "Learn a vector for each node, beside its features. Implied if there are none"},
          {"unsupervised", &unsupervised, "", "Learn from the edges, even if there are labels"}});
  Append(list, "Walks (deepwalk, node2vec)",
         {{"walk-length", &walk_length, "N", "Nodes in a walk. Default: 40", 2, 10000},
          {"window", &window, "N", "How far apart a pair may be. Default: 5", 1, 100},
          {"p", &p, "X", "node2vec: a step back counts 1 / X. Default: 1", 1 / kBias, kBias},
          {"q", &q, "X", "node2vec: a step away counts 1 / X. Default: 0.5", 1 / kBias, kBias},
          {"metapath", &metapath, "TYPE,TYPE,...",
           "The edge types that a walk follows, round and round"}});
  Append(list, "Triples (transe, distmult)",
         {{"norm-penalty", &norm_penalty, "X",
           "Add X times the cubed entries of each triple's vectors to its loss. Default: 0.02 for "
           "distmult, else 0",
           0, 1e6}});
  return list;
}

void GraphModelOptions::Complete(const graph::GraphSchema& schema,
                                 const graph::GraphSummary& summary) {
  const uint64_t labels =
      summary.NodesIn(graph::Part::kTrain) + summary.NodesIn(graph::Part::kSpare);
  if (model.empty()) {
    const bool network = labels != 0 || schema.HasNodeFeatures() || use_id || !fanout.empty();
    model = schema.from_triples ? (network ? "rgcn" : "distmult")
            : network           ? "graphsage"
                                : "deepwalk";
  }
  std::vector<std::string> used = {"model", "dim"};
  const auto use = [&](const char* name, auto& option, auto value) {
    used.emplace_back(name);
    if (option == std::remove_cvref_t<decltype(option)>()) option = value;
  };
  const bool walks = model == "deepwalk" || model == "node2vec";
  const bool network = is_network();
  // The others learn a vector for each node from the edges anyway.
  if (!network) use_id = unsupervised = false;
  if (network) {
    use("use-id", use_id, !schema.HasNodeFeatures());
    use("unsupervised", unsupervised, schema.classes.empty());
    use("fanout", fanout,
        model == "layerwise-gcn" ? std::vector<int64_t>{-1, -1}
        : model == "rgcn"        ? std::vector<int64_t>{64, 32}
                                 : std::vector<int64_t>{25, 10});
    if (std::ranges::count(fanout, 0) != 0 || fanout.size() > 8)
      throw InputError("--fanout needs 1 to 8 counts, each -1 or at least 1");
    use("predict-fanout", predict_fanout,
        std::max<int64_t>(std::ranges::max(fanout), summary.nodes() < kFewNodes ? 200 : 25));
    if (predict_fanout == 0) throw InputError("--predict-fanout must be -1 or at least 1");
    use("dropout", dropout, labels < kFewLabels && !unsupervised ? 0.5 : 0);
  }
  const bool classifier = network && !unsupervised;
  if (!dim) dim = model == "rgcn" ? 32 : classifier ? 64 : 128;
  if (!classifier) use("negatives", negatives, scores_triples() ? 256 : 5);
  if (model == "graphsage") use("aggregator", aggregator, "mean");
  if (model == "layerwise-gcn") use("layer-size", layer_size, 256);
  if (model == "gat") {
    use("heads", heads, std::gcd(*dim, 8));
    if (*dim % heads.value() != 0)
      throw InputError("--dim is {}, which {} heads cannot share equally", *dim, heads.value());
  }
  if (walks) {
    use("walk-length", walk_length, 40);
    use("window", window, 5);
    use("metapath", metapath, metapath);
    for (const std::string& type : metapath) schema.EdgeTypeNamed(type);
  }
  if (model == "node2vec") {
    use("p", p, 1);
    use("q", q, 0.5);
  }
  if (scores_triples()) use("norm-penalty", norm_penalty, model == "distmult" ? 0.02 : 0);
  for (const Option& option : List()) {
    if (option.is_set() && std::ranges::count(used, option.name) == 0)
      throw InputError("--{} means nothing to {}{}", option.name,
                       classifier && option.name == "negatives" ? "a supervised " : "", model);
  }
}

}  // namespace rowmill::models
