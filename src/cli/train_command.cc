#include "api/train.h"
#include "cli/commands.h"
#include "cli/submission.h"

namespace rowmill {

void TrainCommand(CommandLine& line) {
  TrainRequest request;
  Submission submission(line, {Role::kWorker, Role::kServer});
  line.Parse(submission.With(request.List()));
  request.training.RequireOut();
  if (submission.is_wanted()) return submission.Run(request.List());
  line.Print(RunTraining(request, line.front_end()));
}

}  // namespace rowmill
