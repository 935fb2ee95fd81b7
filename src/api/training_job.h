// What the calls that train click models, graph models and recommenders have in common.

#pragma once

#include <optional>
#include <string>

#include "api/front_end.h"
#include "api/job.h"

namespace rowmill::api {

template <class Options>
struct TrainingRequest {
  Options training;
  train::DeviceOptions device;
  JobOptions job{.has_graph = training.kind() == checkpoint::ModelKind::kGraph};

  OptionList List() {
    OptionList list = training.List();
    Append(list, "Machine", device.List());
    Append(list, "", job.List());
    return list;
  }
};

// Runs `command` as a job, each of whose workers calls `work` once it has opened its device.
template <class Options>
std::optional<CommandResult> RunTrainingJob(
    const std::string& command, TrainingRequest<Options>& request, const FrontEnd& front_end,
    FunctionRef<CommandResult(Job&, store::Worker&, ThreadPool&, const train::WorkerDevice&)> work,
    const Job::GraphLoader& load_graph = {}) {
  train::RunOptions& options = request.training;
  options.RequireOut();
  Job job(request.job, {.program = front_end.program,
                        .invocation = {.command = command, .options = ToJson(request.List())},
                        .folder = options.out,
                        .inputs = options.AllInputs(),
                        .shared = options.Shared(),
                        .load_graph = load_graph});
  return job.Run([&](store::Worker& worker, ThreadPool& pool, uint64_t id) {
    options.job = id;
    options.command = worker.command();
    const train::WorkerDevice device = OpenDevice(request.device, worker, front_end.open_device);
    return std::optional(work(job, worker, pool, device));
  });
}

}  // namespace rowmill::api
