// Graph models: their training, and their answers.

#include <tuple>

#include "api/graph.h"
#include "bindings.h"
#include "eval/link_prediction.h"
#include "eval/node_metrics.h"
#include "keywords.h"

namespace rowmill::python {
namespace {

OptionList ScoringListOf(api::GraphScoring& scoring) {
  OptionList list = scoring.Files();
  Append(list, "", scoring.Columns());
  Append(list, "", scoring.job.machine.List());
  return list;
}

// Calls work(scoring, scorer) on the graph that the keywords describe.
template <class Work>
void ScoreGraph(const std::string& folder, const KeywordArguments& keywords, bool evaluates,
                const Work& work) {
  api::GraphScoring scoring{.evaluates = evaluates};
  SetFromKeywords(ScoringListOf(scoring), keywords);
  RunInterruptibly([&] {
    scoring.RunHere(folder, [&](eval::GraphScorer& scorer) {
      work(scoring, scorer);
      return std::optional<api::CommandResult>();
    });
  });
}

// The nodes' ids, and a row for each: its embedding, or else its prediction.
std::tuple<std::vector<std::string>, Array<float>> NodeRows(const std::string& folder,
                                                            const KeywordArguments& keywords,
                                                            const eval::ChosenIds& chosen,
                                                            bool classifies) {
  std::vector<std::string> ids;
  std::vector<float> values;
  size_t width = 0;
  ScoreGraph(folder, keywords, false, [&](const api::GraphScoring&, eval::GraphScorer& scorer) {
    const models::GraphModel& model = scorer.model();
    if (classifies && !model.is_supervised()) throw InputError("this model gives no classes");
    width = classifies ? model.schema.classes.size() : model.EmbeddingWidth();
    const auto keep = [&](const std::string& id, std::span<const float> row) {
      ids.push_back(id);
      const std::vector<float> own =
          classifies ? eval::NodePredictions(model, row) : std::vector(row.begin(), row.end());
      values.insert(values.end(), own.begin(), own.end());
      return std::string();
    };
    eval::PredictNodes(scorer, chosen, classifies, keep, [](std::string_view) {});
  });
  return {ids, TakeRows(std::move(values), width)};
}

// The sources, targets, relations and scores of the `pairs`, or else of the nodes' best new links.
std::tuple<std::vector<std::vector<std::string>>, Array<float>> LinkRows(
    const std::string& folder, const KeywordArguments& keywords, const eval::ChosenIds& chosen,
    size_t top, const std::vector<std::string>& pairs) {
  std::vector<std::vector<std::string>> columns(3);
  std::vector<float> scores;
  const auto keep = [&](const graph::NamedEdge& link, float score) {
    columns[0].push_back(link.source);
    columns[1].push_back(link.target);
    columns[2].push_back(link.type);
    scores.push_back(score);
    return std::string();
  };
  ScoreGraph(
      folder, keywords, false, [&](const api::GraphScoring& scoring, eval::GraphScorer& scorer) {
        const auto ignore = [](std::string_view) {};
        if (pairs.empty()) {
          eval::PredictLinks(scorer, chosen, top, keep, ignore);
          return;
        }
        const graph::GraphInput input =
            train::GraphLoading::ForPrediction(scoring.input, {io::SystemFiles(), folder}).input;
        eval::ScorePairs(scorer, graph::ReadNamedEdges(pairs, input), keep, ignore);
      });
  return {columns, Take(scores)};
}

std::string EvaluateGraph(const std::string& folder, const KeywordArguments& keywords) {
  std::string json;
  ScoreGraph(folder, keywords, true,
             [&](const api::GraphScoring& scoring, eval::GraphScorer& scorer) {
               json = Dump(scoring.Evaluate(scorer).json);
             });
  return json;
}

}  // namespace

void BindGraphModels(nb::module_& module) {
  module.def("graph_training_keywords", [] { return KeywordsOf(api::GraphTrainRequest().List()); });
  module.def("graph_scoring_keywords", [](bool evaluates) {
    api::GraphScoring scoring{.evaluates = evaluates};
    return KeywordsOf(ScoringListOf(scoring));
  });
  module.def("train_graph", [](const KeywordArguments& keywords) {
    return TrainWith(keywords, api::RunGraphTraining);
  });
  module.def("graph_node_rows", NodeRows, "folder"_a, "keywords"_a, "ids"_a.none(), "classifies"_a);
  module.def("graph_link_rows", LinkRows, "folder"_a, "keywords"_a, "ids"_a.none(), "top"_a,
             "pairs"_a);
  module.def("evaluate_graph", EvaluateGraph);
}

}  // namespace rowmill::python
