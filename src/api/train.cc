#include "api/train.h"

#include "train/click/click_task.h"

namespace rowmill::api {
namespace {

CommandResult TrainAs(store::Worker& worker, train::TrainOptions options, ThreadPool& pool,
                      const train::WorkerDevice& device) {
  options.is_on_devices = device.keeps_dense;
  const train::TrainResult result = train::Train(options, worker, io::SystemFiles(), pool, device);
  if (worker.is_chief()) WarnOfSkipped(result.state.skipped);
  return {.json = ToJson(result), .text = Summary(result, options.out)};
}

}  // namespace

std::optional<CommandResult> RunTraining(TrainRequest request, const FrontEnd& front_end) {
  const auto work = [&](Job& /*job*/, store::Worker& worker, ThreadPool& pool,
                        const train::WorkerDevice& device) {
    return TrainAs(worker, request.training, pool, device);
  };
  return RunTrainingJob("train", request, front_end, work);
}

CommandResult TrainHere(const TrainRequest& request) {
  TracedPool threads(request.job.trace, request.job.machine.ThreadCount());
  ThreadPool& pool = threads.pool();
  store::LocalWorker worker(io::SystemFiles(), pool, request.job.memory.Policy());
  return TrainAs(worker, request.training, pool, OpenDevice(request.device, worker, {}));
}

}  // namespace rowmill::api
