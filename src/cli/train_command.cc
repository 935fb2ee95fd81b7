#include "api/train.h"
#include "cli/commands.h"
#include "cli/submission.h"

namespace rowmill::cli {

void TrainCommand(CommandLine& line) {
  api::TrainRequest request;
  Submission submission(line, {cluster::Role::kWorker, cluster::Role::kServer});
  line.Parse(submission.With(request.List()));
  request.training.RequireOut();
  if (submission.is_wanted()) return submission.Run(request.List());
  line.Print(api::RunTraining(request, line.front_end()));
}

}  // namespace rowmill::cli
