#include "api/train.h"

#include "train/trainer.h"

namespace rowmill::api {
namespace {

CommandResult TrainAs(store::Worker& worker, const TrainRequest& request, const FrontEnd& front_end,
                      ThreadPool& pool) {
  const train::WorkerDevice device = OpenDevice(request.device, worker, front_end.open_device);
  train::TrainOptions options = request.training;
  options.is_on_devices = device.keeps_dense;
  const train::TrainResult result = train::Train(options, worker, io::SystemFiles(), pool, device);
  if (worker.is_chief()) WarnOfSkipped(result.state.skipped);
  return {.json = ToJson(result), .text = Summary(result, request.training.out)};
}

}  // namespace

OptionList TrainRequest::List() {
  OptionList list = training.List();
  Append(list, "Machine", device.List());
  Append(list, "", job.List());
  return list;
}

std::optional<CommandResult> RunTraining(TrainRequest request, const FrontEnd& front_end) {
  train::TrainOptions& options = request.training;
  options.RequireOut();
  Job job(request.job, {.program = front_end.program,
                        .invocation = {.command = "train", .options = ToJson(request.List())},
                        .folder = options.out,
                        .inputs = {options.data, options.valid, options.test},
                        .shared = options.Shared()});
  return job.Run([&](store::Worker& worker, ThreadPool& pool, uint64_t id) {
    options.job = id;
    options.command = worker.command();
    return std::optional(TrainAs(worker, request, front_end, pool));
  });
}

CommandResult TrainHere(const TrainRequest& request) {
  TracedPool threads(request.job.trace, request.job.machine.ThreadCount());
  ThreadPool& pool = threads.pool();
  store::LocalWorker worker(io::SystemFiles(), pool, request.job.memory.Policy());
  return TrainAs(worker, request, {}, pool);
}

}  // namespace rowmill::api
