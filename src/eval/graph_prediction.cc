#include "eval/graph_prediction.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/text.h"

namespace rowmill::eval {
namespace {

bool HasVectorForAny(GraphScorer& scorer, std::span<const table::Key> nodes) {
  if (scorer.model().nodes_table == nn::kNoTable) return false;
  for (size_t first = 0; first < nodes.size(); first += scorer.chunk()) {
    const ConstMatrix rows =
        scorer.Rows(scorer.model().nodes_table,
                    nodes.subspan(first, std::min(scorer.chunk(), nodes.size() - first)));
    for (size_t i = 0; i < rows.rows; ++i) {
      if (std::any_of(rows[i], rows[i] + rows.cols, [](float x) { return x != 0; })) return true;
    }
  }
  return false;
}

void CheckChosenIds(GraphScorer& scorer, const std::vector<std::string>& ids,
                    std::span<const table::Key> nodes) {
  graph::NodeData data;
  scorer.graph().LookUp({.types = true}, nodes, data);
  const auto first = std::ranges::find(data.types, graph::kNoType);
  if (first == data.types.end()) return;
  const auto absent = static_cast<uint64_t>(std::ranges::count(data.types, graph::kNoType));
  const std::string example = Printable(ids[static_cast<size_t>(first - data.types.begin())]);
  const char* advice = scorer.model().schema.typed_ids ? ". This graph's ids are TYPE:ID" : "";
  if (absent == ids.size() && !HasVectorForAny(scorer, nodes)) {
    throw InputError("none of the ids in --ids, such as '{}', is in the graph or the model{}",
                     example, advice);
  }
  if (!scorer.worker().is_chief()) return;
  log::Warning(
      "{} of the ids, such as '{}', are not in the graph, and so have no edges and no features{}",
      FormatCount(absent), example, advice);
}

// A model that reads nothing but the nodes' own vectors would give every node the same answer.
void RequireKnownNode(GraphScorer& scorer, const graph::GlobalSampler& all,
                      std::span<const table::Key> chosen) {
  const models::GraphModel& model = scorer.model();
  if (model.dense_width + model.sparse_width != 0 || HasVectorForAny(scorer, chosen)) return;
  for (uint64_t first = 0; first < all.size(); first += scorer.chunk()) {
    ThrowIfInterrupted();
    const size_t count = std::min<uint64_t>(scorer.chunk(), all.size() - first);
    if (HasVectorForAny(scorer, all.Nodes(first, count))) return;
  }
  throw InputError(
      "the model knows none of this graph's {} nodes, and has no features to go by. Write the ids "
      "as in training, or learn them with graph train --init-from",
      FormatCount(all.size()));
}

// R-GCN passes no message along an edge of a type that it has not learnt.
void RequireKnownEdgeType(const models::GraphModel& model, const graph::GraphSchema& schema) {
  const std::vector<std::string>& known = model.schema.edge_types;
  if (model.convolution != models::GraphModel::Convolution::kRelations ||
      known == schema.edge_types ||
      std::ranges::find_first_of(known, schema.edge_types) != known.end())
    return;
  const auto listed = [](const std::vector<std::string>& types) {
    return types.empty() ? "no types" : "the types " + Printable(Join(types, ", "), 300);
  };
  throw InputError("these edges have {}, and the model's have {}. See --edge-type",
                   listed(schema.edge_types), listed(known));
}

}  // namespace

void RequireGraphOfModel(GraphScorer& scorer, std::span<const table::Key> chosen) {
  RequireKnownNode(scorer, graph::GlobalSampler(scorer.graph(), {}), chosen);
  RequireKnownEdgeType(scorer.model(), scorer.graph().schema());
}

uint64_t ForChosenNodes(
    GraphScorer& scorer, const ChosenIds& ids, size_t piece,
    FunctionRef<std::string(std::span<const table::Key>, std::span<const std::string>)> compute,
    FunctionRef<void(std::string_view)> write) {
  const graph::Graph& graph = scorer.graph();
  const graph::GlobalSampler all(graph, {});
  Buffer<table::Key> chosen;
  if (ids) {
    for (const std::string& id : *ids) chosen.push_back(table::IdOf(id).key);
    CheckChosenIds(scorer, *ids, chosen);
  }
  RequireGraphOfModel(scorer, chosen);
  const auto compute_piece = [&](uint64_t first, size_t count) {
    ThrowIfInterrupted();
    if (ids)
      return compute(std::span(chosen).subspan(first, count),
                     std::span(*ids).subspan(first, count));
    const Buffer<table::Key> nodes = all.Nodes(first, count);
    graph::NodeData data;
    graph.LookUp({.names = true}, nodes, data);
    std::vector<std::string> names(count);
    for (size_t i = 0; i < count; ++i) names[i] = table::TextOf({nodes[i], data.names.BytesOf(i)});
    return compute(nodes, names);
  };
  const uint64_t size = ids ? chosen.size() : all.size();
  ShareOut(scorer.worker(), size, piece, compute_piece, write);
  return size;
}

uint64_t PredictNodes(GraphScorer& scorer, const ChosenIds& ids, bool classifies,
                      FunctionRef<std::string(const std::string&, std::span<const float>)> format,
                      FunctionRef<void(std::string_view)> write) {
  const auto compute = [&](std::span<const table::Key> nodes, std::span<const std::string> names) {
    const ConstMatrix rows = classifies ? scorer.Logits(nodes) : scorer.Embeddings(nodes);
    std::string text;
    for (size_t i = 0; i < nodes.size(); ++i) text += format(names[i], {rows[i], rows.cols});
    return text;
  };
  return ForChosenNodes(scorer, ids, scorer.chunk(), compute, write);
}

}  // namespace rowmill::eval
