#include "cli/commands.h"
#include "cli/job.h"
#include "cli/results.h"
#include "cli/submission.h"
#include "train/trainer.h"

namespace rowmill {

void TrainCommand(CommandLine& line) {
  TrainOptions options;
  DeviceOptions device;
  Job job(line, Job::kTraining);
  OptionList flags = options.List();
  Append(flags, "Machine", device.List());
  Append(flags, "", job.List());
  Submission submission(line, {Role::kWorker, Role::kServer});
  line.Parse(submission.With(flags));
  if (options.out.empty()) throw InputError("--out is required: the folder for the model");
  if (submission.is_wanted()) return submission.Run(flags);

  const std::vector<std::vector<std::string>> inputs = {options.data, options.valid, options.test};
  job.Run(options.out, inputs, options.Shared(), [&](Worker& worker, ThreadPool& pool, uint64_t id) {
    options.job = id;
    const TrainResult result = Train(options, worker, SystemFiles(), pool, device);
    if (!worker.is_chief()) return;
    WarnOfSkipped(result.state.skipped);
    line.Print(ToJson(result), Summary(result, options.out));
  });
}

}  // namespace rowmill
