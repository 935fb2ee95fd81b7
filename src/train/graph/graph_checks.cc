#include "train/graph/graph_checks.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace rowmill::train {
namespace {

void RequireEdgesToTrainOn(const graph::GraphSummary& summary, const std::string& file) {
  if (summary.edges() > summary.hidden_edges) return;
  const uint64_t held_out = summary.held_out_edges + summary.hidden_edges;
  if (held_out == 0) {
    throw InputError("{}: there are no edges{}", file,
                     summary.weightless_edges != 0 ? " with a weight above 0" : "");
  }
  throw InputError(
      "{}: there are no edges to train on, since all {} are held out. Leave some out of --valid "
      "and --test, or out of the val and test nodes",
      file, FormatCount(held_out));
}

// A score of 0 would otherwise be blamed on the model.
void RequireKnownLink(const graph::Graph& graph, const models::GraphModel& model,
                      const graph::HeldOutEdges& held_out, const std::vector<std::string>& files) {
  if (files.empty()) return;
  Buffer<table::Key> ends;
  for (const graph::Edge& edge : held_out.edges) {
    if (edge.type != graph::kNoType || model.family != models::GraphModel::Family::kTriples)
      ends.insert(ends.end(), {edge.source, edge.target});
  }
  graph::NodeData data;
  graph.LookUp({.types = true}, ends, data);
  for (size_t i = 0; i < ends.size(); i += 2) {
    if (data.types[i] != graph::kNoType && data.types[i + 1] != graph::kNoType) return;
  }
  throw InputError(
      "{}: each of its edges has a node or a relation that the graph lacks, so none can be "
      "scored. Write them as in --edges",
      files.front());
}

// --init-from keeps a model's layers, so one that learnt from edges cannot become a classifier.
void RequireLabelsToBeMeantUnused(const models::GraphModel& model, const GraphTrainOptions& given) {
  const bool is_network = model.family == models::GraphModel::Family::kNetwork;
  if (is_network ? given.model.unsupervised
                 : !given.model.model.empty() || !model.schema.classes.empty())
    return;
  throw InputError(
      "{}: this model learnt from edges alone, and under --init-from it cannot learn the labels. "
      "For a classifier that starts from it, export its vectors and give them in --pretrained. To "
      "go on without the labels, add {}",
      given.init_from, is_network ? "--unsupervised" : "--model " + model.options.model);
}

void RequireNoFlagsForLayers(const models::GraphModel& model, const GraphTrainOptions& given) {
  const std::string& precision = given.steps.precision;
  for (const auto& [flag, is_given] :
       {std::pair("dense-optimizer", !given.optimizers.dense_optimizer.empty()),
        {"dense-lr", given.optimizers.dense_lr.has_value()},
        {"precision", !precision.empty() && precision != "fp32"}}) {
    if (is_given)
      throw InputError("--{} means nothing to {}, which has no layers", flag, model.options.model);
  }
}

}  // namespace

void RequireGraphToFit(const graph::Graph& graph, const GraphPlan& plan) {
  const models::GraphModel& model = plan.manifest.graph.value();
  const graph::GraphSummary& summary = graph.summary();
  const GraphTrainOptions& options = plan.options;
  if (model.is_supervised() && (!options.valid.empty() || !options.test.empty())) {
    throw InputError(
        "--valid and --test are edges, and this model classifies nodes. Name its val and test "
        "nodes in --split, or add --unsupervised");
  }
  RequireEdgesToTrainOn(summary, options.input.edges.front());
  if (!model.is_supervised()) {
    RequireKnownLink(graph, model, plan.valid, options.valid);
    RequireKnownLink(graph, model, plan.test, options.test);
    return;
  }
  if (summary.NodesIn(graph::Part::kTrain) + summary.NodesIn(graph::Part::kSpare) == 0)
    throw InputError(
        "no node has both a label and the split 'train'. Check that the ids in the label and split "
        "files are written alike");
  if (summary.labelled_with_edges == 0)
    throw InputError(
        "no labelled node has an edge. Check that the ids are written as in --edges: 0007 and n7 "
        "are other nodes than 7");
  if (model.is_regression() && summary.most_labels > 1) {
    throw InputError(
        "the labels are amounts, and some nodes have several. If each is a class, add "
        "--categorical {}",
        Printable(options.input.LabelName()));
  }
  if (!model.is_regression() && model.schema.classes.size() < 2)
    throw InputError("every label is '{}'. A classifier needs two or more",
                     Printable(model.schema.classes.front()));
  if (summary.most_labels > 1 && !model.multi_label)
    throw InputError("some nodes have several labels, but the model was trained with one for each");
}

void RequireUseOfInputs(const graph::Graph& graph, const models::GraphModel& model,
                        const GraphTrainOptions& given) {
  using enum models::GraphModel::Family;
  const graph::GraphSummary& summary = graph.summary();
  const bool has_labels = summary.most_labels != 0;
  const bool is_fresh = given.init_from.empty();
  if (!has_labels && !given.input.split.empty())
    throw InputError("--split divides labelled nodes, and there are none. Give --label-file");
  if (has_labels && !is_fresh && !model.is_supervised()) RequireLabelsToBeMeantUnused(model, given);
  if (summary.has_node_weights && (model.family == kLine || model.family == kTriples)) {
    throw InputError(
        "the nodes have weights, but {} draws edges and cannot use them. Add --ignore node_weight, "
        "or choose another --model",
        model.options.model);
  }
  if (model.family != kNetwork) RequireNoFlagsForLayers(model, given);
}

std::vector<std::string> UnusedInputs(const graph::Graph& graph, const models::GraphModel& model,
                                      const GraphTrainOptions& given) {
  const graph::GraphSchema& schema = graph.schema();
  const std::string& name = model.options.model;
  const bool is_network = model.family == models::GraphModel::Family::kNetwork;
  std::vector<std::string> warnings;
  const auto mention = [&](bool is_unused, std::string_view what, std::string_view who_does) {
    if (is_unused) warnings.push_back(fmt::format("{} does not use {}{}", name, what, who_does));
  };
  mention(!is_network && schema.HasNodeFeatures(), "the nodes' features", "; graphsage does");
  mention(!is_network && graph.summary().most_labels != 0 && !HasTestNodes(graph), "the labels",
          schema.has_amounts() ? "" : ". Train and test nodes in --split would score it by them");
  mention(!schema.edge_features.empty(), "the edges' features", "");
  mention(schema.weighted && model.convolution == models::GraphModel::Convolution::kPool,
          "the edges' weights under --aggregator pool", "");
  mention(!given.input.edge_type.empty() && name != "rgcn" && !model.options.scores_triples() &&
              model.options.metapath.empty(),
          "the types in --edge-type", "; rgcn and --metapath do");
  return warnings;
}

bool HasTestNodes(const graph::Graph& graph) {
  const graph::GraphSummary& summary = graph.summary();
  return !graph.schema().has_amounts() && summary.NodesIn(graph::Part::kTest) != 0 &&
         summary.NodesIn(graph::Part::kTrain) != 0;
}

}  // namespace rowmill::train
