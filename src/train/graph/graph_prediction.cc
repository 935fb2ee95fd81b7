#include "train/graph/graph_prediction.h"

#include <fmt/compile.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <iterator>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "data/values.h"
#include "train/graph/node_metrics.h"

namespace rowmill {
namespace {

void AppendNode(const GraphModel& model, const GraphPredictOptions& options, const std::string& id,
                std::span<const float> row, std::string& text) {
  text += options.as_json ? R"({"id":)" + Dump(id) : EscapeTsv(id);
  if (model.is_supervised() && !options.embeddings) {
    std::vector<std::string> classes;
    for (const Key number : PredictedClasses(model.multi_label, row))
      classes.push_back(model.schema.classes[number]);
    if (options.as_json)
      text +=
          model.multi_label ? R"(,"classes":)" + Dump(classes) : R"(,"class":)" + Dump(classes[0]);
    for (size_t i = 0; i < std::max<size_t>(classes.size(), 1) && !options.as_json; ++i)
      text += '\t' + (classes.empty() ? "" : EscapeTsv(classes[i]));
  } else {
    for (size_t i = 0; i < row.size(); ++i) {
      text += !options.as_json ? "\t" : i == 0 ? R"(,"embedding":[)" : ",";
      fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}"), row[i]);
    }
    if (options.as_json) text += ']';
  }
  text += options.as_json ? "}," : "\n";
}

void WarnOfStrangers(const Graph& graph, const std::vector<std::string>& ids,
                     std::span<const Key> nodes) {
  NodeData data;
  graph.LookUp({.types = true}, nodes, data);
  const auto first = std::ranges::find(data.types, kNoType);
  if (first == data.types.end()) return;
  log::Warning(
      "{} of the ids, such as '{}', are not in the graph, and so have no edges and no features{}",
      FormatCount(static_cast<uint64_t>(std::ranges::count(data.types, kNoType))),
      Printable(ids[static_cast<size_t>(first - data.types.begin())]),
      graph.schema().typed_ids ? ". This graph's ids are TYPE:ID" : "");
}

}  // namespace

uint64_t PredictNodes(GraphScorer& scorer, const GraphPredictOptions& options,
                      FunctionRef<void(std::string_view)> write) {
  const GraphModel& model = scorer.model();
  const Graph& graph = scorer.graph();
  const Census all(graph, {});
  Buffer<Key> chosen;
  if (options.ids) {
    for (const std::string& id : *options.ids) chosen.push_back(IdOf(id).key);
    if (scorer.team().is_chief()) WarnOfStrangers(graph, *options.ids, chosen);
  }
  const auto compute = [&](uint64_t first, size_t count) {
    ThrowIfInterrupted();
    const Buffer<Key> nodes =
        options.ids ? Buffer<Key>(&chosen[first], &chosen[first] + count) : all.Nodes(first, count);
    NodeData data;
    if (!options.ids) graph.LookUp({.names = true}, nodes, data);
    const ConstMatrix rows = model.is_supervised() && !options.embeddings
                                 ? scorer.Logits(nodes)
                                 : scorer.Embeddings(nodes);
    std::string text;
    for (size_t i = 0; i < count; ++i)
      AppendNode(
          model, options,
          options.ids ? (*options.ids)[first + i] : TextOf({nodes[i], data.names.BytesOf(i)}),
          {rows[i], rows.cols}, text);
    return text;
  };
  const uint64_t size = options.ids ? chosen.size() : all.size();
  ShareOut(scorer.team(), size, scorer.chunk(), compute, write);
  return size;
}

}  // namespace rowmill
