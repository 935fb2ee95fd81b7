// Recommenders: their training, and their lists.

#include <tuple>

#include "api/recommend.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "bindings.h"
#include "eval/retrieval/stored_recommender.h"
#include "keywords.h"

namespace rowmill::python {
namespace {

using Texts = std::vector<std::string>;

// Each user's id, history and features.
using AskerTexts = std::tuple<std::optional<std::string>, Texts,
                              std::vector<std::tuple<std::string, std::string>>>;

// The length of each list, and then all their items' numbers and scores.
std::tuple<Array<int64_t>, Array<int64_t>, Array<float>> ListsFor(
    const eval::StoredRecommender& stored, const std::vector<AskerTexts>& texts, size_t top,
    bool repeats) {
  constexpr size_t kAskersAtOnce = 8192;
  std::vector<int64_t> lengths;
  std::vector<int64_t> items;
  std::vector<float> scores;
  RunInterruptibly([&] {
    uint64_t strangers = 0;
    uint64_t unknown_items = 0;
    ThreadPool pool(texts.size() < 100 ? 1 : UsableCores());
    for (size_t first = 0; first < texts.size(); first += kAskersAtOnce) {
      ThrowIfInterrupted();
      std::vector<eval::Asker> askers;
      for (const auto& [user, history, features] :
           std::span(texts).subspan(first, std::min(kAskersAtOnce, texts.size() - first))) {
        eval::Asker& asker = askers.emplace_back(user ? stored.AskerFor(*user) : eval::Asker());
        for (const std::string& item : history) stored.AddToHistory(item, asker);
        for (const auto& [column, value] : features) stored.AddFeature(column, value, asker);
        if (history.empty() && features.empty()) strangers += asker.unknown_users;
        unknown_items += asker.unknown_items;
      }
      for (const eval::TopList& list :
           stored.recommender().Recommend(askers, {.top = top, .repeats = repeats}, pool)) {
        lengths.push_back(std::ssize(list));
        for (const auto [item, score] : list) {
          items.push_back(item);
          scores.push_back(score);
        }
      }
    }
    api::WarnOfUnknownUsers(strangers, texts.size());
    if (unknown_items != 0)
      log::Warning("the model lacks {} of the items in the histories", FormatCount(unknown_items));
  });
  return {Take(lengths), Take(items), Take(scores)};
}

std::string EvaluateLists(const eval::StoredRecommender& stored, const KeywordArguments& keywords) {
  api::RecommenderEvaluation evaluation;
  SetFromKeywords(evaluation.List(), keywords);
  return Interruptibly([&] { return Dump(evaluation.Run(stored).json); });
}

Texts IdsOfSide(const eval::StoredRecommender& stored, bool of_users) {
  const data::Entities& entities = of_users ? stored.catalogue().users : stored.catalogue().items;
  Texts ids(entities.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = entities.TextOf(i);
  return ids;
}

}  // namespace

void BindRecommenders(nb::module_& module) {
  module.def("recommender_keywords", [] { return KeywordsOf(api::RecommenderRequest().List()); });
  module.def("recommender_evaluation_keywords",
             [] { return KeywordsOf(api::RecommenderEvaluation().List()); });
  module.def("train_recommender", [](const KeywordArguments& keywords) {
    return TrainWith(keywords, api::RunRecommenderTraining);
  });
  nb::class_<eval::StoredRecommender>(module, "Recommender")
      .def_static(
          "open",
          [](const std::string& folder) {
            ThreadPool pool(UsableCores());
            return eval::StoredRecommender::Open({io::SystemFiles(), folder}, pool);
          },
          WithoutGil())
      .def("ids", IdsOfSide)
      .def("evaluate", EvaluateLists)
      .def("recommend", ListsFor);
}

}  // namespace rowmill::python
