#include "api/recommend.h"

#include "train/retrieval/recommender_task.h"

namespace rowmill::api {

OptionList RecommenderRequest::List() {
  OptionList list = training.List();
  Append(list, "Machine", device.List());
  Append(list, "", job.List());
  return list;
}

std::optional<CommandResult> RunRecommenderTraining(RecommenderRequest request,
                                                    const FrontEnd& front_end) {
  train::RecommenderOptions& options = request.training;
  options.RequireOut();
  Job job(request.job,
          {.program = front_end.program,
           .invocation = {.command = "recommend train", .options = ToJson(request.List())},
           .folder = options.out,
           .inputs = {options.data, options.users, options.items, options.valid, options.test},
           .shared = options.Shared()});
  return job.Run([&](store::Worker& worker, ThreadPool& pool, uint64_t id) {
    options.job = id;
    options.command = worker.command();
    const train::WorkerDevice device = OpenDevice(request.device, worker, front_end.open_device);
    const train::TrainResult result =
        train::TrainRecommender(options, worker, io::SystemFiles(), pool, device);
    if (worker.is_chief()) WarnOfSkipped(result.state.skipped);
    Json json = ToJson(result);
    if (result.test) json["popularity"] = Json(json["test"]["popularity"]);
    return std::optional(CommandResult{.json = json, .text = Summary(result, options.out)});
  });
}

}  // namespace rowmill::api
