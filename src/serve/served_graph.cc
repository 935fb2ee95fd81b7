#include "serve/served_graph.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "eval/node_metrics.h"
#include "serve/json_bodies.h"

namespace rowmill::serve {
namespace {

struct NodeRequest {
  NodeRequest(std::string text, bool takes_top) {
    constexpr std::string_view kForm = R"(Send {"ids": [...]})";
    Request body(std::move(text));
    bool has_ids = false;
    body.ForEachMember([&](std::string_view name, json::value& value) {
      if (name == "top" && takes_top) {
        top = body.ListLength(value);
        return;
      }
      if (name != "ids") body.Refuse(fmt::format("there is no such field. {}", kForm));
      has_ids = true;
      nodes.clear();
      body.ForEachElement(
          value, [&](json::value& id) { nodes.push_back(table::IdOf(body.Scalar(id)).key); });
    });
    if (!has_ids) throw InputError("ids: the field is missing. {}", kForm);
    RequireShortLists(nodes.size(), top);
  }

  Buffer<table::Key> nodes;
  size_t top = 10;
};

}  // namespace

ServedGraph::ServedGraph(const checkpoint::ModelDirectory& directory, checkpoint::Manifest manifest,
                         const GraphLoader& load_graph, int threads)
    : manifest_(std::move(manifest)),
      pool_(threads),
      graph_(load_graph(directory, pool_)),
      worker_(directory.files(), pool_),
      scorer_(manifest_.graph.value(), *graph_, worker_, pool_) {
  worker_.tables().Open(table::WithoutState(manifest_.tables), directory.Tables(manifest_), 1);
  eval::RequireGraphOfModel(scorer_, {});
}

std::string ServedGraph::RowsOf(std::span<const table::Key> nodes, bool predicts) {
  const std::lock_guard lock(mutex_);
  graph::NodeData data;
  graph_->LookUp({.types = true}, nodes, data);
  std::string out = "[";
  for (size_t first = 0; first < nodes.size(); first += scorer_.chunk()) {
    const std::span piece = nodes.subspan(first, std::min(scorer_.chunk(), nodes.size() - first));
    const ConstMatrix rows = predicts ? scorer_.Logits(piece) : scorer_.Embeddings(piece);
    for (size_t i = 0; i < piece.size(); ++i) {
      if (first + i != 0) out += ',';
      const std::span row(rows[i], rows.cols);
      if (data.types[first + i] == graph::kNoType) {
        out += "null";
      } else if (!predicts) {
        AppendArray(row, out);
      } else if (scorer_.model().is_regression()) {
        out += fmt::format("{}", eval::NodePredictions(scorer_.model(), row)[0]);
      } else {
        AppendArray(eval::NodePredictions(scorer_.model(), row), out);
      }
    }
  }
  return out + ']';
}

std::string ServedGraph::AnswerPredict(std::string request) {
  const models::GraphModel& model = scorer_.model();
  if (!model.is_supervised())
    throw InputError("this model has no labels. Ask /v1/embeddings or /v1/links");
  std::string out =
      R"({"predictions":)" + RowsOf(NodeRequest(std::move(request), false).nodes, true);
  if (!model.is_regression()) out += R"(,"classes":)" + Dump(model.schema.classes);
  AppendCheckpoint(manifest_.snapshot, out);
  return out;
}

std::string ServedGraph::AnswerEmbeddings(std::string request) {
  std::string out =
      R"({"embeddings":)" + RowsOf(NodeRequest(std::move(request), false).nodes, false);
  AppendCheckpoint(manifest_.snapshot, out);
  return out;
}

std::string ServedGraph::AnswerLinks(std::string request) {
  const NodeRequest asked(std::move(request), true);
  const std::lock_guard lock(mutex_);
  if (!links_) links_.emplace(scorer_);
  graph::NodeData data;
  graph_->LookUp({.types = true}, asked.nodes, data);
  Json nodes = Json::array();
  Json relations = Json::array();
  std::string scores;
  for (std::vector<eval::LinkFinder::Link>& links : links_->Find(asked.nodes, asked.top)) {
    if (data.types[nodes.size()] == graph::kNoType) links.clear();
    nodes.push_back(Json::array());
    relations.push_back(Json::array());
    std::vector<float> own;
    for (const auto& [score, target, relation] : links) {
      nodes.back().push_back(target);
      relations.back().push_back(relation);
      own.push_back(score);
    }
    if (!scores.empty()) scores += ',';
    AppendArray(own, scores);
  }
  std::string out = fmt::format(R"({{"nodes":{},"scores":[{}])", Dump(nodes), scores);
  if (scorer_.model().options.scores_triples()) out += R"(,"relations":)" + Dump(relations);
  AppendCheckpoint(manifest_.snapshot, out);
  return out;
}

}  // namespace rowmill::serve
