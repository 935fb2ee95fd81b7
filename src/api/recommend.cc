#include "api/recommend.h"

#include "base/log.h"
#include "base/text.h"
#include "eval/retrieval/list_metrics.h"
#include "kernels/isa.h"
#include "train/retrieval/recommender_task.h"

namespace rowmill::api {

std::optional<CommandResult> RunRecommenderTraining(RecommenderRequest request,
                                                    const FrontEnd& front_end) {
  const train::RecommenderOptions& options = request.training;
  const auto work = [&](Job& /*job*/, store::Worker& worker, ThreadPool& pool,
                        const train::WorkerDevice& device) {
    const train::TrainResult result =
        train::TrainRecommender(options, worker, io::SystemFiles(), pool, device);
    if (worker.is_chief()) WarnOfSkipped(result.state.skipped);
    Json json = ToJson(result);
    if (result.test) json["popularity"] = Json(json["test"]["popularity"]);
    return CommandResult{.json = json, .text = Summary(result, options.out)};
  };
  return RunTrainingJob("recommend train", request, front_end, work);
}

OptionList RecommenderEvaluation::List() {
  OptionList list;
  Append(list, "Files",
         {Option::Files("data", &data, "A log of events that the model has not learnt"),
          {"top", &top, "K", "The length of the lists that are scored. Default: 10", 1, 10000}});
  Append(list, "Files", reading.List());
  Append(list, "Columns (default: as in training)", columns.List());
  std::erase_if(list, [](const Option& o) { return o.name == "time" || o.name == "weight"; });
  train::RecommenderOptions::DescribeFormat(list);
  Append(list, "Machine", machine.List());
  return list;
}

CommandResult RecommenderEvaluation::Run(const eval::StoredRecommender& stored) {
  if (data.empty()) throw InputError("--data is required: the events to score the lists by");
  PinIsa(machine.isa);
  FillUnset(columns.List(), stored.manifest().options);
  data::EventReader reader(columns, reading);
  const data::LaterItems later = reader.ReadLaterItems(data::FindInputFiles(data));
  train::RequireKnownIds(later, stored.catalogue(), data.front());
  WarnOfSkipped(reader.skipped_lines());
  ThreadPool pool(machine.ThreadCount());
  const eval::Evaluation evaluation{
      .metrics = eval::ScoreLists(stored.recommender(), later,
                                  static_cast<size_t>(top.value_or(10)), Collective::Alone(), pool),
      .skipped = reader.skipped_lines()};
  return {.json = ToJson(evaluation), .text = Summary(evaluation.metrics) + '\n'};
}

void WarnOfUnknownUsers(uint64_t unknown, uint64_t users) {
  if (unknown == 0) return;
  log::Warning("the model lacks {} of the {} users, who get the popular items",
               FormatCount(unknown), FormatCount(users));
}

}  // namespace rowmill::api
